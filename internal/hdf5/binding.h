#pragma once

#include <hdf5.h>
#include <stdbool.h>
#include <stdlib.h>

// nx_begin prepares the calling thread and clears the error.
void nx_begin(void);
// nx_error describes the first failure since nx_begin, or is empty.
extern char nx_error[512];

// The library's predefined ids are macros, which Go cannot use.
hid_t nx_number_type(int type);
hid_t nx_string_type(size_t width);
enum { NX_FILE_ACCESS, NX_GROUP_CREATE, NX_DATASET_CREATE, NX_LINK_CREATE, NX_ATTRIBUTE_CREATE, NX_OBJECT_COPY };
hid_t nx_create_properties(int class);

hid_t nx_create_file(const char *path, hid_t access);
hid_t nx_open_file(const char *path, bool is_writable, bool is_swmr, hid_t access);
bool nx_is_swmr_writer(hid_t file);

uint64_t nx_address(hid_t object);
hid_t nx_open_address(hid_t file, uint64_t address);
int64_t nx_header_free_bytes(hid_t object);
int nx_link_type(hid_t group, const char *name);
// nx_list_names returns link or attribute names, each terminated by a zero. The caller frees them.
char *nx_list_names(hid_t object, bool of_attributes, size_t *size);
// nx_read_chunk reads a chunk as it is stored, and returns the mask of the filters that were skipped for it.
uint32_t nx_read_chunk(hid_t dataset, const hsize_t *origin, void *buffer, size_t capacity);

enum { NX_DECODER_SLOTS = 2 };
// nx_register_decoder registers a filter that decodes through nxDecodeChunk, and cannot encode.
void nx_register_decoder(int slot, int filter_id);

// nx_set_driver selects the file driver of driver.c in a file access property list.
void nx_set_driver(hid_t access);
// nx_set_storage_to_open sets the cgo.Handle of the Storage that the driver opens next; with 0 it opens nothing.
void nx_set_storage_to_open(uintptr_t storage);

typedef struct {
  uint64_t address, size;
  uint32_t skipped_filters;
} nx_chunk;

// nx_allocate_chunk allocates and indexes the chunk that begins at first_row, without writing it.
nx_chunk nx_allocate_chunk(hid_t dataset, hsize_t first_row, size_t size, uint32_t skipped_filters);
// nx_locate_chunk looks up the chunk that begins at first_row, without reading it.
nx_chunk nx_locate_chunk(hid_t dataset, hsize_t first_row);
