#include "textflag.h"

// VPSHUFB masks that group the bytes of a 16-byte lane by their index within an element.
DATA groupBytes2<>+0(SB)/8, $0x0e0c0a0806040200
DATA groupBytes2<>+8(SB)/8, $0x0f0d0b0907050301
GLOBL groupBytes2<>(SB), RODATA|NOPTR, $16

DATA groupBytes4<>+0(SB)/8, $0x0d0905010c080400
DATA groupBytes4<>+8(SB)/8, $0x0f0b07030e0a0602
GLOBL groupBytes4<>(SB), RODATA|NOPTR, $16

// VPERMD indices, one per byte, that interleave the doublewords of the two lanes.
DATA interleaveLanes<>+0(SB)/8, $0x0703060205010400
GLOBL interleaveLanes<>(SB), RODATA|NOPTR, $8

// func shuffle2AVX2(out, in *byte, iterations, stride int)
TEXT ·shuffle2AVX2(SB), NOSPLIT, $0-32
	MOVQ           out+0(FP), DI
	MOVQ           in+8(FP), SI
	MOVQ           iterations+16(FP), CX
	MOVQ           stride+24(FP), DX
	VBROADCASTI128 groupBytes2<>(SB), Y8

loop:
	VMOVDQU     (SI), Y0
	VMOVDQU     32(SI), Y1
	VPSHUFB     Y8, Y0, Y0
	VPSHUFB     Y8, Y1, Y1
	VPUNPCKLQDQ Y1, Y0, Y2
	VPUNPCKHQDQ Y1, Y0, Y3
	VPERMQ      $0xd8, Y2, Y2
	VPERMQ      $0xd8, Y3, Y3
	VMOVDQU     Y2, (DI)
	VMOVDQU     Y3, (DI)(DX*1)
	ADDQ        $64, SI
	ADDQ        $32, DI
	DECQ        CX
	JNZ         loop
	VZEROUPPER
	RET

// func shuffle4AVX2(out, in *byte, iterations, stride int)
TEXT ·shuffle4AVX2(SB), NOSPLIT, $0-32
	MOVQ           out+0(FP), DI
	MOVQ           in+8(FP), SI
	MOVQ           iterations+16(FP), CX
	MOVQ           stride+24(FP), DX
	LEAQ           (DX)(DX*2), BX
	VBROADCASTI128 groupBytes4<>(SB), Y8
	VPMOVZXBD      interleaveLanes<>(SB), Y9

loop:
	VMOVDQU (SI), Y0
	VMOVDQU 32(SI), Y1
	VMOVDQU 64(SI), Y2
	VMOVDQU 96(SI), Y3
	VPSHUFB Y8, Y0, Y0
	VPSHUFB Y8, Y1, Y1
	VPSHUFB Y8, Y2, Y2
	VPSHUFB Y8, Y3, Y3

	// Transpose the 4×4 doublewords of each lane, so that each register holds one plane.
	VPUNPCKLDQ  Y1, Y0, Y4
	VPUNPCKHDQ  Y1, Y0, Y5
	VPUNPCKLDQ  Y3, Y2, Y6
	VPUNPCKHDQ  Y3, Y2, Y7
	VPUNPCKLQDQ Y6, Y4, Y0
	VPUNPCKHQDQ Y6, Y4, Y1
	VPUNPCKLQDQ Y7, Y5, Y2
	VPUNPCKHQDQ Y7, Y5, Y3

	VPERMD  Y0, Y9, Y0
	VPERMD  Y1, Y9, Y1
	VPERMD  Y2, Y9, Y2
	VPERMD  Y3, Y9, Y3
	VMOVDQU Y0, (DI)
	VMOVDQU Y1, (DI)(DX*1)
	VMOVDQU Y2, (DI)(DX*2)
	VMOVDQU Y3, (DI)(BX*1)
	ADDQ    $128, SI
	ADDQ    $32, DI
	DECQ    CX
	JNZ     loop
	VZEROUPPER
	RET

// STORE_TOP_BITS stores the most significant bit of each byte of Y0, and shifts the bytes left by one.
#define STORE_TOP_BITS(address) \
	VPMOVMSKB Y0, AX      \
	MOVL      AX, address \
	VPADDB    Y0, Y0, Y0

// func splitBitPlanesAVX2(out, in *byte, iterations, stride int)
TEXT ·splitBitPlanesAVX2(SB), NOSPLIT, $0-32
	MOVQ out+0(FP), DI
	MOVQ in+8(FP), SI
	MOVQ iterations+16(FP), CX
	MOVQ stride+24(FP), DX
	LEAQ (DX)(DX*2), BX
	LEAQ (DI)(DX*4), R8        // bit plane 4

loop:
	VMOVDQU (SI), Y0
	STORE_TOP_BITS((R8)(BX*1))
	STORE_TOP_BITS((R8)(DX*2))
	STORE_TOP_BITS((R8)(DX*1))
	STORE_TOP_BITS((R8))
	STORE_TOP_BITS((DI)(BX*1))
	STORE_TOP_BITS((DI)(DX*2))
	STORE_TOP_BITS((DI)(DX*1))
	STORE_TOP_BITS((DI))
	ADDQ    $32, SI
	ADDQ    $4, DI
	ADDQ    $4, R8
	DECQ    CX
	JNZ     loop
	VZEROUPPER
	RET
