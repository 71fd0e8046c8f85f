// The file driver's callbacks. They keep the two addresses that the library asks
// for constantly, and pass all I/O to driver.go.
#include "_cgo_export.h"
#include "binding.h"
#if H5_VERSION_GE(1, 13, 0)
#include <H5FDdevelop.h>
#endif

typedef struct {
  H5FD_t public;
  uintptr_t storage; // a cgo.Handle
  haddr_t end_of_allocation, end_of_file;
} driver_file;

// These are accessed under the package's lock.
static uintptr_t storage_to_open;
static nx_chunk probed_chunk;

// A raw transfer with this buffer only records its address and size in probed_chunk.
static char probe_buffer;

static H5FD_t *open_file(const char *name, unsigned flags, hid_t access, haddr_t max_address) {
  driver_file *file = storage_to_open ? calloc(1, sizeof *file) : NULL;
  if (file) {
    file->storage = storage_to_open;
    file->end_of_file = nxStorageSize(file->storage);
  }
  return (H5FD_t *)file;
}

static herr_t close_file(H5FD_t *file) {
  free(file);
  return 0;
}

static int compare_files(const H5FD_t *first, const H5FD_t *second) {
  uintptr_t a = ((const driver_file *)first)->storage, b = ((const driver_file *)second)->storage;
  return (a > b) - (a < b);
}

static herr_t query_features(const H5FD_t *file, unsigned long *flags) {
  *flags = H5FD_FEAT_AGGREGATE_METADATA | H5FD_FEAT_AGGREGATE_SMALLDATA | H5FD_FEAT_SUPPORTS_SWMR_IO |
           H5FD_FEAT_DEFAULT_VFD_COMPATIBLE;
  return 0;
}

static haddr_t get_eoa(const H5FD_t *file, H5FD_mem_t type) { return ((const driver_file *)file)->end_of_allocation; }

static herr_t set_eoa(H5FD_t *file, H5FD_mem_t type, haddr_t address) {
  ((driver_file *)file)->end_of_allocation = address;
  return 0;
}

static haddr_t get_eof(const H5FD_t *file, H5FD_mem_t type) { return ((const driver_file *)file)->end_of_file; }

static bool record_probe(const void *buffer, haddr_t address, size_t size) {
  if (buffer == &probe_buffer)
    probed_chunk = (nx_chunk){.address = address, .size = size};
  return buffer == &probe_buffer;
}

static herr_t read_file(H5FD_t *file, H5FD_mem_t type, hid_t transfer, haddr_t address, size_t size, void *buffer) {
  if (record_probe(buffer, address, size))
    return 0;
  return nxStorageRead(((driver_file *)file)->storage, buffer, size, address, type == H5FD_MEM_DRAW);
}

static herr_t write_file(H5FD_t *public, H5FD_mem_t type, hid_t transfer, haddr_t address, size_t size, const void *buffer) {
  driver_file *file = (driver_file *)public;
  if (address + size > file->end_of_file)
    file->end_of_file = address + size;
  if (!record_probe(buffer, address, size))
    nxStorageWrite(file->storage, (void *)buffer, size, address);
  return 0;
}

static herr_t truncate_file(H5FD_t *public, hid_t transfer, hbool_t is_closing) {
  driver_file *file = (driver_file *)public;
  file->end_of_file = file->end_of_allocation;
  nxStorageExtend(file->storage, file->end_of_file);
  return 0;
}

// The library sets the superblock's SWMR flags only if the driver has these two.
static herr_t lock_file(H5FD_t *file, hbool_t is_writer) { return 0; }
static herr_t unlock_file(H5FD_t *file) { return 0; }

static const H5FD_class_t driver_class = {
#if H5_VERSION_GE(1, 13, 0)
    .version = H5FD_CLASS_VERSION,
    .value = H5_VFD_RESERVED, // the first value that the library leaves to applications
#endif
    .name = "nxwriter",
    .maxaddr = INT64_MAX,
    .fc_degree = H5F_CLOSE_WEAK,
    .open = open_file,
    .close = close_file,
    .cmp = compare_files,
    .query = query_features,
    .get_eoa = get_eoa,
    .set_eoa = set_eoa,
    .get_eof = get_eof,
    .read = read_file,
    .write = write_file,
    .truncate = truncate_file,
    .lock = lock_file,
    .unlock = unlock_file,
    .fl_map = H5FD_FLMAP_DICHOTOMY,
};

void nx_set_driver(hid_t access) {
  static hid_t driver;
  if (driver <= 0)
    driver = H5FDregister(&driver_class);
  H5Pset_driver(access, driver, NULL);
}

void nx_set_storage_to_open(uintptr_t storage) { storage_to_open = storage; }

nx_chunk nx_allocate_chunk(hid_t dataset, hsize_t first_row, size_t size, uint32_t skipped_filters) {
  hsize_t origin[H5S_MAX_RANK] = {first_row};
  H5Dwrite_chunk(dataset, H5P_DEFAULT, skipped_filters, origin, size, &probe_buffer);
  return probed_chunk;
}

nx_chunk nx_locate_chunk(hid_t dataset, hsize_t first_row) {
  hsize_t origin[H5S_MAX_RANK] = {first_row};
  uint32_t skipped_filters = nx_read_chunk(dataset, origin, &probe_buffer, SIZE_MAX);
  probed_chunk.skipped_filters = skipped_filters;
  return probed_chunk;
}
