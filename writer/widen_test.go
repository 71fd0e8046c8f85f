package writer

import (
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/schemas/encode"
)

func TestLogIsWidenedOnlyAsNeeded(t *testing.T) {
	type values = []ndarray.Array
	integer, float := encode.Scalar[int64], encode.Scalar[float64]
	for name, test := range map[string]struct {
		config   string
		sent     values
		expected ndarray.Array
		warns    bool
	}{
		"from the first message": {"", values{integer(1<<53 + 1)}, encode.Array([]int64{1<<53 + 1}), false},
		"arrays":                 {"", values{encode.Array([]int8{1, 2}), encode.Array([]int8{3, 4})}, encode.Array([]int8{1, 2, 3, 4}, 2, 2), false},
		"values that fit":        {`"dtype":"int8",`, values{integer(-128), float(3)}, encode.Array([]int8{-128, 3}), false},
		"declared rounding":      {`"dtype":"float",`, values{float(0.1)}, encode.Array([]float32{0.1}), false},
		"undeclared rounding":    {"", values{encode.Scalar[float32](1), float(0.1)}, encode.Array([]float64{1, 0.1}), true},
		"past float32":           {`"dtype":"float",`, values{float(1e300)}, encode.Array([]float64{1e300}), true},
		"a fraction":             {`"dtype":"int32",`, values{integer(1), float(0.5)}, encode.Array([]float64{1, 0.5}), true},
		"below zero":             {`"dtype":"uint8",`, values{integer(255), encode.Scalar[int8](-1)}, encode.Array([]int64{255, -1}), true},
		"past 2^53":              {`"dtype":"double",`, values{float(1), integer(1<<53 + 1)}, encode.Array([]int64{1, 1<<53 + 1}), true},
		"an array":               {`"dtype":"int8",`, values{integer(1), encode.Array([]int8{2, 3})}, encode.Array([]int8{1, 0, 2, 3}, 2, 2), true},
	} {
		s := newSingleStream(t, "f144", test.config)
		for i, value := range test.sent {
			s.check(s.writeRecord(new(encode.Builder).F144("x", int64(i+1), value)))
		}
		s.closeAt(9)
		if actual := s.readDataset("value"); !actual.Equal(test.expected) || len(s.file.Warnings()) > 0 != test.warns {
			t.Errorf("%s: actual %v and %q; expected %v", name, actual, s.file.Warnings(), test.expected)
		}
	}
}

// The new dataset takes the old one's name while that is still being read.
func TestWideningALogOfManyBuffers(t *testing.T) {
	for _, config := range []string{"", `"compression":"deflate",`} {
		s := newSingleStream(t, "se00", config)
		integers, expected := make([]int32, 900_000), make([]float64, 900_001)
		expected[len(integers)] = 0.5
		for i := range integers {
			integers[i], expected[i] = int32(i), float64(i)
		}
		s.check(s.writeRecord(new(encode.Builder).SE00("x", encode.Waveform{Time: 1, Step: 1, Values: encode.Array(integers)})))
		s.check(s.writeRecord(new(encode.Builder).SE00("x", encode.Waveform{Time: 1e6, Values: encode.Array([]float64{0.5})})))
		s.closeAt(1e6)
		if actual := s.readDataset("value"); !actual.Equal(encode.Array(expected)) {
			t.Errorf("%s: the %v values of %v differ", config, actual.Shape, actual.Type)
		}
	}
}

func TestWideningHasASizeLimit(t *testing.T) {
	s := newSingleStream(t, "f144", "")
	for time := range int64(5000) {
		s.check(s.writeRecord(new(encode.Builder).F144("x", time+1, encode.Scalar[int8](1))))
	}
	if err := s.writeRecord(new(encode.Builder).F144("x", 5001, encode.Array(make([]int8, 1<<20)))); err == nil || !strings.Contains(err.Error(), "/x/value") {
		t.Errorf("actual %v", err)
	}
	s.closeAt(9999)
	if actual := s.readDataset("value"); !slices.Equal(actual.Shape, []int{5000}) || s.readDataset("time").Len() != 5000 {
		t.Errorf("actual shape %v", actual.Shape)
	}
}

// Values of any type and shape, in any order, can be reconstructed exactly from the closed file.
func TestEveryValueIsStoredExactly(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		config := []string{"", `"dtype":"int16",`, `"dtype":"double",`, `"compression":"deflate",`}[random.IntN(4)]
		s := newSingleStream(t, "f144", config)
		sent := make([]ndarray.Array, 1+random.IntN(10))
		rank, withText := random.IntN(3), random.IntN(3) == 0
		for _, i := range random.Perm(len(sent)) {
			sent[i] = newRandomValue(random, rank)
			inputField := schemas.Field{Name: []byte("value"), Type: sent[i].Type, Shape: sent[i].Shape, Data: sent[i].Data}
			if withText && random.IntN(3) == 0 {
				sent[i] = ndarray.String(strings.Repeat("é", 1+random.IntN(20)))
				inputField = schemas.Field{Name: inputField.Name, Type: ndarray.Text, Width: len(sent[i].Text[0]), Data: []byte(sent[i].Text[0])}
			}
			s.check(s.Write(&schemas.Message{Times: []int64{int64(i + 1)}, Fields: []schemas.Field{inputField}}, 0, 1))
			if random.IntN(2) == 0 {
				s.check(s.file.Flush())
			}
		}
		s.closeAt(99)
		for row, value := range sent {
			if actual, expected := s.formatExactRow(row), formatExactValue(value); actual != expected {
				t.Fatalf("seed %d, row %d: actual %s; expected %s", seed, row, actual, expected)
			}
		}
	}
}

func newRandomValue(random *rand.Rand, maxRank int) ndarray.Array {
	numbers := []ndarray.Number{
		ndarray.Int(1), ndarray.Int(-7), ndarray.Int(200), ndarray.Int(1<<24 + 1), ndarray.Int(1<<53 + 1), ndarray.Int(math.MinInt64 + 1), ndarray.Uint(math.MaxUint64), ndarray.Float(0.5), ndarray.Float(0.1), ndarray.Float(1e300),
	}
	a := ndarray.Array{Type: ndarray.Int8 + ndarray.Type(random.IntN(10))}
	for range random.IntN(maxRank + 1) {
		a.Shape = append(a.Shape, random.IntN(5))
	}
	for len(a.Data) < a.Len()*a.Type.Size() {
		if data, exact := numbers[random.IntN(len(numbers))].Append(a.Data, a.Type); exact {
			a.Data = data
		}
	}
	return a
}

func formatExactNumber(n ndarray.Number, residual int64) string {
	sum := new(big.Float).SetPrec(2000).SetFloat64(n.Float64())
	return sum.Add(sum, big.NewFloat(float64(n.Residual()+residual))).Text('g', 40)
}

func formatExactValue(a ndarray.Array) string {
	if a.Type == ndarray.Text {
		return a.Text[0]
	}
	var numbers []string
	for i := range a.Len() {
		numbers = append(numbers, formatExactNumber(a.At(i), 0))
	}
	return fmt.Sprint(lengthFromEnd(a.Shape, 1), lengthFromEnd(a.Shape, 0), numbers)
}

// formatExactRow reconstructs a row as docs/layouts.md describes, in the form of formatExactValue.
func (s *singleStream) formatExactRow(row int) string {
	for _, name := range []string{"value_text", "value"} {
		if text := s.readDataset(name); text.Type == ndarray.Text && text.Text[row] != "" {
			return text.Text[row]
		}
	}
	value, residual := s.readDataset("value"), s.readDataset("value_residual")
	width, height := lengthFromEnd(value.Shape[1:], 0), lengthFromEnd(value.Shape[1:], 1)
	length := func(name string, whole int) int {
		if lengths := s.readDataset(name); lengths.Type != ndarray.Unknown {
			return int(lengths.At(row).Float64())
		}
		return whole
	}
	columns, lines := length("value_length", width), length("value_length_2", height)
	var numbers []string
	for i := range lines * columns {
		at, more := (row*height+i/columns)*width+i%columns, 0.0
		if residual.Type != ndarray.Unknown {
			more = residual.At(at).Float64()
		}
		numbers = append(numbers, formatExactNumber(value.At(at), int64(more)))
	}
	return fmt.Sprint(lines, columns, numbers)
}

func (s *singleStream) writeFields(time int64, fields ...schemas.Field) {
	s.check(s.Write(&schemas.Message{Times: []int64{time}, Fields: fields}, 0, 1))
}

func newField(name string, a ndarray.Array) schemas.Field {
	return schemas.Field{Name: []byte(name), Type: a.Type, Shape: a.Shape, Data: a.Data}
}

func TestMissingValueStaysMissingAfterWidening(t *testing.T) {
	integer, float := encode.Scalar[int32], encode.Scalar[float64]
	log := newSingleStream(t, "f144", "")
	log.writeFields(1, newField("value", integer(1)))
	log.writeFields(2, schemas.Field{Name: []byte("value"), Type: ndarray.Text, Width: 3, Data: []byte("ERR")})
	log.writeFields(3, newField("value", integer(2)))
	log.closeAt(9)

	variables := newSingleStream(t, "da00", "")
	variables.writeFields(1, newField("value", integer(1)))
	variables.writeFields(2, newField("other", integer(0)))
	variables.writeFields(3, newField("value", float(2.5)))
	variables.closeAt(9)

	for s, expected := range map[*singleStream]string{log: "1 NaN 2", variables: "1 NaN 2.5"} {
		if a := s.readDataset("value"); fmt.Sprint(a.At(0), a.At(1), a.At(2)) != expected {
			t.Errorf("actual %v; expected %s", a, expected)
		}
	}
}

func TestEmptyRowsDoNotDecideTheType(t *testing.T) {
	s := newSingleStream(t, "f144", "")
	empty := newField("value", ndarray.Array{Type: ndarray.Float64, Shape: []int{0}})
	s.writeFields(1, empty)
	s.check(s.file.Flush())
	s.writeFields(2, schemas.Field{Name: empty.Name, Type: ndarray.Text, Shape: []int{1}, Width: 3, Data: []byte("hot")})
	s.writeFields(3, empty)
	null := newField("value", encode.Array([]float64{math.NaN()}))
	null.Gaps = true
	s.writeFields(4, null)
	s.closeAt(9)
	if texts, lengths := s.readDataset("value").Text, s.readDataset("value_length"); fmt.Sprintf("%q", texts) != `["" "hot" "" ""]` || !lengths.Equal(encode.Array([]int64{0, 1, 0, 1})) {
		t.Errorf("actual %q with the lengths %v", texts, lengths)
	}
}
