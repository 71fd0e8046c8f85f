#include "tile.h"

#include <sys/mman.h>

#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORIZED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define VECTORIZED
#endif

enum {
	VECTOR_WIDTH = 4,
	STRIP_WIDTH = 16, // lanes
	STRIP_VECTORS = STRIP_WIDTH / VECTOR_WIDTH,
	STRIP_COUNT = NX_BLOCK_SIZE / STRIP_WIDTH,
	CHUNK_POINTS = 512,
	BATCH_INTERVALS = 128,
	SEARCH_WIDTH = 8,      // interleaved binary searches
	PREFETCH_DISTANCE = 3, // intervals
};

typedef double vector __attribute__((vector_size(VECTOR_WIDTH * sizeof(double)), aligned(sizeof(double))));
typedef int64_t mask __attribute__((vector_size(VECTOR_WIDTH * sizeof(int64_t))));
typedef int16_t strip_indexes __attribute__((vector_size(STRIP_COUNT * sizeof(int16_t))));

// prefix_table has the sums, for each lane, of the increments of the first k points of a chunk. A point changes
// one strip of lanes, so only that strip is stored, and the table fits the first-level cache.
typedef struct {
	_Alignas(64) vector strips[CHUNK_POINTS + 1][STRIP_VECTORS];
	strip_indexes indexes[CHUNK_POINTS + 1]; // for each k, where each strip's sums are in strips
	int64_t times_ns[CHUNK_POINTS];
	size_t point_count;
} prefix_table;

#define INLINE static inline __attribute__((always_inline))

INLINE void build_table(prefix_table *table, const nx_endpoint *points, size_t point_count) {
	strip_indexes current = {};
	table->indexes[0] = current;
	table->point_count = point_count;
	for (size_t v = 0; v < STRIP_VECTORS; v++) {
		table->strips[0][v] = (vector){};
	}
	int16_t last_index[STRIP_COUNT] = {};
	for (size_t k = 0; k < point_count; k++) {
		const int16_t strip = (uint64_t)points[k].lane / STRIP_WIDTH, index = k + 1;
		const vector increment = points[k].increment - (vector){};
		const mask lane = (int64_t)((uint64_t)points[k].lane % STRIP_WIDTH) - (mask){0, 1, 2, 3};
		for (int64_t v = 0; v < STRIP_VECTORS; v++) {
			table->strips[index][v] = table->strips[last_index[strip]][v] + (vector)((mask)increment & (lane == v * VECTOR_WIDTH));
		}
		last_index[strip] = index;
		const strip_indexes is_changed = (strip_indexes){0, 1, 2, 3, 4, 5, 6, 7} == strip;
		table->indexes[index] = current = (current & ~is_changed) | (is_changed & index);
		table->times_ns[k] = points[k].time_ns;
	}
}

// count_points sets counts[i] to the number of the table's points at or before times_ns[i].
// The binary searches have no branches and are interleaved, so that their loads overlap.
INLINE void count_points(const prefix_table *table, const int64_t *times_ns, size_t *counts) {
	size_t bases[SEARCH_WIDTH] = {};
	for (size_t count = table->point_count + 1; count > 1; count -= count / 2) {
#pragma GCC unroll 8
		for (size_t i = 0; i < SEARCH_WIDTH; i++) {
			bases[i] += -(size_t)(table->times_ns[bases[i] + count / 2 - 1] <= times_ns[i]) & (count / 2);
		}
	}
	for (size_t i = 0; i < SEARCH_WIDTH; i++) {
		counts[i] = bases[i];
	}
}

// batch is intervals that are applied together.
typedef struct {
	int64_t bounds_ns[2 * BATCH_INTERVALS]; // the start and the end of each
	double weights[BATCH_INTERVALS];
	double *rows[BATCH_INTERVALS];
	size_t count;
} batch;

INLINE void apply_batch(batch *b, const prefix_table *table, size_t strip_count) {
	size_t counts[2 * BATCH_INTERVALS];
	for (size_t i = 0; i < 2 * b->count; i += SEARCH_WIDTH) {
		count_points(table, b->bounds_ns + i, counts + i);
	}
	for (size_t i = 0; i < b->count; i++) {
		if (counts[2 * i] == counts[2 * i + 1]) {
			continue;
		}
		const int16_t *first = (const int16_t *)&table->indexes[counts[2 * i]], *last = (const int16_t *)&table->indexes[counts[2 * i + 1]];
		const double weight = b->weights[i], *next_row = b->rows[i + PREFETCH_DISTANCE < b->count ? i + PREFETCH_DISTANCE : i];
		vector *row = (vector *)b->rows[i];
		for (size_t strip = 0; strip < strip_count; strip++, row += STRIP_VECTORS, next_row += STRIP_WIDTH) {
			__builtin_prefetch(next_row, 1);
			__builtin_prefetch(next_row + STRIP_WIDTH / 2, 1);
			const vector *before = table->strips[first[strip]], *after = table->strips[last[strip]];
			for (size_t v = 0; v < STRIP_VECTORS; v++) {
				row[v] += weight * (after[v] - before[v]);
			}
		}
	}
	b->count = 0;
}

// The points within an interval sum to the difference of two prefix sums. An interval thus costs one vector
// operation for each chunk that it overlaps, however many points it contains.
VECTORIZED void nx_sweep(double *sums, size_t stride, size_t lane_count, double sign, const nx_endpoint *intervals,
                         size_t interval_count, int64_t start_offset_ns, int64_t end_offset_ns,
                         const nx_endpoint *points, size_t point_count) {
	const size_t strip_count = (lane_count + STRIP_WIDTH - 1) / STRIP_WIDTH;
	prefix_table table;
	batch pending = {};
	// The intervals that continue into the next chunk. Those of one lane do not overlap, so it has at most one.
	const nx_endpoint *open_intervals[NX_BLOCK_SIZE + 1];
	size_t open_count = 0, next = 0;
	for (size_t first_point = 0; first_point < point_count; first_point += CHUNK_POINTS) {
		const size_t remaining_count = point_count - first_point;
		build_table(&table, points + first_point, remaining_count < CHUNK_POINTS ? remaining_count : CHUNK_POINTS);
		const int64_t chunk_end_ns = table.times_ns[table.point_count - 1];

		size_t still_open_count = 0;
		for (size_t i = 0; i < open_count || (next < interval_count && intervals[next].time_ns + start_offset_ns < chunk_end_ns); i++) {
			const nx_endpoint *interval = i < open_count ? open_intervals[i] : &intervals[next++];
			open_intervals[still_open_count] = interval;
			still_open_count += interval->opposite_ns + end_offset_ns >= chunk_end_ns;

			pending.bounds_ns[2 * pending.count] = interval->time_ns + start_offset_ns;
			pending.bounds_ns[2 * pending.count + 1] = interval->opposite_ns + end_offset_ns;
			pending.weights[pending.count] = sign * interval->increment;
			pending.rows[pending.count] = sums + interval->lane * stride;
			if (++pending.count == BATCH_INTERVALS) {
				apply_batch(&pending, &table, strip_count);
			}
		}
		apply_batch(&pending, &table, strip_count);
		open_count = still_open_count;
	}
}

VECTORIZED void nx_merge_transposed(double *tile, double *scratch) {
	for (size_t i = 0; i < NX_BLOCK_SIZE; i += VECTOR_WIDTH) {
		for (size_t j = 0; j < NX_BLOCK_SIZE; j += VECTOR_WIDTH) {
			vector source[VECTOR_WIDTH];
			for (size_t k = 0; k < VECTOR_WIDTH; k++) {
				vector *element = (vector *)(scratch + (j + k) * NX_SCRATCH_STRIDE + i);
				source[k] = *element;
				*element = (vector){};
			}
			const vector even[] = {__builtin_shufflevector(source[0], source[1], 0, 4, 2, 6), __builtin_shufflevector(source[2], source[3], 0, 4, 2, 6)};
			const vector odd[] = {__builtin_shufflevector(source[0], source[1], 1, 5, 3, 7), __builtin_shufflevector(source[2], source[3], 1, 5, 3, 7)};
			__builtin_prefetch(tile + (i + 2 * VECTOR_WIDTH) * NX_BLOCK_SIZE + j * VECTOR_WIDTH, 1);
			__builtin_prefetch(tile + (i + 2 * VECTOR_WIDTH) * NX_BLOCK_SIZE + j * VECTOR_WIDTH + 8, 1);
			double *target = tile + i * NX_BLOCK_SIZE + j;
			*(vector *)(target + 0 * NX_BLOCK_SIZE) += __builtin_shufflevector(even[0], even[1], 0, 1, 4, 5);
			*(vector *)(target + 1 * NX_BLOCK_SIZE) += __builtin_shufflevector(odd[0], odd[1], 0, 1, 4, 5);
			*(vector *)(target + 2 * NX_BLOCK_SIZE) += __builtin_shufflevector(even[0], even[1], 2, 3, 6, 7);
			*(vector *)(target + 3 * NX_BLOCK_SIZE) += __builtin_shufflevector(odd[0], odd[1], 2, 3, 6, 7);
		}
	}
}

VECTORIZED void nx_find_row_peaks(const double *tile, const double *column_scales, double *row_peaks) {
	for (size_t i = 0; i < NX_BLOCK_SIZE; i++) {
		double peak = 0;
#pragma omp simd reduction(max : peak) simdlen(16)
		for (size_t j = 0; j < NX_BLOCK_SIZE; j++) {
			const double magnitude = __builtin_fabs(tile[i * NX_BLOCK_SIZE + j] * column_scales[j]);
			peak = magnitude > peak ? magnitude : peak;
		}
		row_peaks[i] = peak;
	}
}

void nx_advise_huge_pages(void *memory, size_t size) {
#ifdef MADV_HUGEPAGE
	madvise(memory, size, MADV_HUGEPAGE); // only a hint: a failure costs speed alone
#endif
}
