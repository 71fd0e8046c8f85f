#include "_cgo_export.h"
#include "binding.h"

static size_t decode_chunk(int slot, unsigned flags, size_t parameter_count, const unsigned *parameters, size_t size,
                           size_t *capacity, void **buffer) {
  if (!(flags & H5Z_FLAG_REVERSE))
    return 0;
  void *decoded = nxDecodeChunk(slot, (void *)parameters, parameter_count, *buffer, &size);
  if (!decoded)
    return 0;
  H5free_memory(*buffer);
  *buffer = decoded;
  return *capacity = size;
}

// The library does not tell a filter function its id, so each slot has its own function.
#define DEFINE_FILTER(slot)                                                                                            \
  static size_t filter_##slot(unsigned flags, size_t count, const unsigned parameters[], size_t size,                  \
                              size_t *capacity, void **buffer) {                                                       \
    return decode_chunk(slot, flags, count, parameters, size, capacity, buffer);                                       \
  }
DEFINE_FILTER(0)
DEFINE_FILTER(1)

void nx_register_decoder(int slot, int filter_id) {
  H5Z_func_t functions[NX_DECODER_SLOTS] = {filter_0, filter_1};
  H5Zregister(&(H5Z_class2_t){
      .version = H5Z_CLASS_T_VERS, .id = filter_id, .decoder_present = 1, .name = "decoder", .filter = functions[slot]});
}
