#include <stddef.h>

enum {
	NX_PANEL_WIDTH = 8, // vectors in a panel
	NX_MAX_LAG = 4,     // in cells, in each direction
	NX_LAG_COUNT = 2 * NX_MAX_LAG + 1,
};

// nx_find_column returns the first column in [first_column, column_count) that has a lagged dot
// product of magnitude at least threshold with a vector of the panel, or column_count if none has.
//
// panel is [cell_count][NX_PANEL_WIDTH]. columns is [column_count][cell_count + 2 * NX_MAX_LAG],
// with NX_MAX_LAG zeros at each end of a column. For the returned column,
// products[NX_MAX_LAG + lag][lane] is the sum over cells of panel[cell][lane] * column[cell + lag].
size_t nx_find_column(const float *panel, const float *columns, size_t cell_count, size_t first_column,
                      size_t column_count, float threshold, float *products);
