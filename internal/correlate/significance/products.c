#include "products.h"

#include <string.h>

typedef float panel_row __attribute__((vector_size(NX_PANEL_WIDTH * sizeof(float)), aligned(sizeof(float))));
typedef int panel_mask __attribute__((vector_size(NX_PANEL_WIDTH * sizeof(int))));

#if defined(__x86_64__) && defined(__GLIBC__)
__attribute__((target_clones("arch=x86-64-v3", "default")))
#endif
size_t nx_find_column(const float *panel, const float *columns, size_t cell_count, size_t first_column,
                      size_t column_count, float threshold, float *products) {
	const panel_row *rows = (const panel_row *)panel;
	for (size_t index = first_column; index < column_count; index++) {
		const float *column = columns + index * (cell_count + 2 * NX_MAX_LAG);
		panel_row sums[NX_LAG_COUNT] = {};
		for (size_t cell = 0; cell < cell_count; cell++) {
#pragma GCC unroll 9
			for (int lag = 0; lag < NX_LAG_COUNT; lag++) {
				sums[lag] += rows[cell] * column[cell + lag];
			}
		}
		panel_mask exceeds = {};
#pragma GCC unroll 9
		for (int lag = 0; lag < NX_LAG_COUNT; lag++) {
			exceeds |= (sums[lag] >= threshold) | (sums[lag] <= -threshold);
		}
		int any_exceeds = 0;
		for (int lane = 0; lane < NX_PANEL_WIDTH; lane++) {
			any_exceeds |= exceeds[lane];
		}
		if (any_exceeds) {
			memcpy(products, sums, sizeof sums);
			return index;
		}
	}
	return column_count;
}
