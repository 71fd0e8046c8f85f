#include <stddef.h>
#include <stdint.h>

// NX_BLOCK_SIZE is the number of streams in a block. A tile then takes 128 KiB,
// and stays in the second-level cache together with the scratch matrix.
enum { NX_BLOCK_SIZE = 128 };

// The rows of a scratch matrix are padded by a cache line, so that a column does not map to a few cache sets.
enum { NX_SCRATCH_STRIDE = NX_BLOCK_SIZE + 8 };

// nx_endpoint is one end of an interval between two consecutive ticks of a stream.
typedef struct {
	int64_t time_ns;
	int64_t opposite_ns; // the time of the interval's other end
	double increment;    // of the value, over the interval
	int64_t lane;        // the stream's index within its block
} nx_endpoint;

// nx_sweep adds sign * interval.increment * point.increment to sums[interval.lane][point.lane], for each
// interval and each point with start + start_offset_ns < point.time_ns <= end + end_offset_ns.
// intervals lists each interval by its start. It and points are sorted by time_ns. The offsets are 0 or -1,
// and start_offset_ns = -1 requires end_offset_ns = -1.
void nx_sweep(double *sums, size_t stride, size_t lane_count, double sign, const nx_endpoint *intervals,
              size_t interval_count, int64_t start_offset_ns, int64_t end_offset_ns, const nx_endpoint *points,
              size_t point_count);

// nx_merge_transposed adds scratch[j][i] to tile[i][j], and zeroes scratch.
void nx_merge_transposed(double *tile, double *scratch);

// nx_find_row_peaks sets row_peaks[i] to the largest magnitude of tile[i][j] * column_scales[j].
void nx_find_row_peaks(const double *tile, const double *column_scales, double *row_peaks);

// nx_advise_huge_pages asks the system to back page-aligned memory with huge pages.
void nx_advise_huge_pages(void *memory, size_t size);
