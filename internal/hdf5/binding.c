#include "binding.h"
#include <stdio.h>
#include <string.h>

char nx_error[512];

static herr_t record_innermost_error(unsigned depth, const H5E_error2_t *error, void *unused) {
  if (!nx_error[0])
    snprintf(nx_error, sizeof nx_error, "%s", error->desc && error->desc[0] ? error->desc : error->func_name);
  return 0;
}

static herr_t handle_error(hid_t stack, void *unused) {
  H5Ewalk2(stack, H5E_WALK_UPWARD, record_innermost_error, NULL);
  if (!nx_error[0])
    strcpy(nx_error, "failed without a reason");
  return 0;
}

void nx_begin(void) {
  static bool is_initialized;
  static _Thread_local bool has_error_handler;
  if (!is_initialized) {
    // At exit 1.10 would close again a file whose close failed, and crash.
    H5dont_atexit();
    H5open();
    is_initialized = true;
  }
  if (!has_error_handler) {
    H5Eset_auto2(H5E_DEFAULT, handle_error, NULL);
    has_error_handler = true;
  }
  nx_error[0] = 0;
}

hid_t nx_number_type(int type) {
  hid_t types[] = {H5I_INVALID_HID, H5T_STD_I8LE,  H5T_STD_U8LE,  H5T_STD_I16LE,  H5T_STD_U16LE, H5T_STD_I32LE,
                   H5T_STD_U32LE,   H5T_STD_I64LE, H5T_STD_U64LE, H5T_IEEE_F32LE, H5T_IEEE_F64LE};
  return types[type];
}

hid_t nx_string_type(size_t width) {
  hid_t type = H5Tcopy(H5T_C_S1);
  H5Tset_size(type, width ? width : H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  if (width)
    H5Tset_strpad(type, H5T_STR_NULLPAD);
  return type;
}

hid_t nx_create_properties(int class) {
  hid_t classes[] = {H5P_FILE_ACCESS, H5P_GROUP_CREATE,     H5P_DATASET_CREATE,
                     H5P_LINK_CREATE, H5P_ATTRIBUTE_CREATE, H5P_OBJECT_COPY};
  return H5Pcreate(classes[class]);
}

hid_t nx_create_file(const char *path, hid_t access) { return H5Fcreate(path, H5F_ACC_TRUNC, H5P_DEFAULT, access); }

hid_t nx_open_file(const char *path, bool is_writable, bool is_swmr, hid_t access) {
  return H5Fopen(path, is_writable ? H5F_ACC_RDWR : is_swmr ? H5F_ACC_RDONLY | H5F_ACC_SWMR_READ : H5F_ACC_RDONLY, access);
}

bool nx_is_swmr_writer(hid_t file) {
  unsigned intent = 0;
  H5Fget_intent(file, &intent);
  return intent & H5F_ACC_SWMR_WRITE;
}

uint64_t nx_address(hid_t object) {
  uint64_t address = 0;
#if H5_VERSION_GE(1, 12, 0)
  H5O_info2_t info;
  if (H5Oget_info3(object, &info, H5O_INFO_BASIC) >= 0)
    memcpy(&address, &info.token, sizeof address);
#else
  H5O_info_t info;
  if (H5Oget_info2(object, &info, H5O_INFO_BASIC) >= 0)
    address = info.addr;
#endif
  return address;
}

hid_t nx_open_address(hid_t file, uint64_t address) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_token_t token = {{0}};
  memcpy(&token, &address, sizeof address);
  return H5Oopen_by_token(file, token);
#else
  return H5Oopen_by_addr(file, address);
#endif
}

int64_t nx_header_free_bytes(hid_t object) {
#if H5_VERSION_GE(1, 12, 0)
  H5O_native_info_t info;
  herr_t status = H5Oget_native_info(object, &info, H5O_NATIVE_INFO_HDR);
#else
  H5O_info_t info;
  herr_t status = H5Oget_info2(object, &info, H5O_INFO_HDR);
#endif
  return status < 0 || info.hdr.nchunks > 1 ? -1 : (int64_t)info.hdr.space.free;
}

int nx_link_type(hid_t group, const char *name) {
  H5L_info_t info;
  return H5Lget_info(group, name, &info, H5P_DEFAULT) < 0 ? H5L_TYPE_ERROR : info.type;
}

static herr_t add_link(hid_t object, const char *name, const H5L_info_t *info, void *names) {
  return fwrite(name, strlen(name) + 1, 1, names) == 1 ? 0 : -1;
}

static herr_t add_attribute(hid_t object, const char *name, const H5A_info_t *info, void *names) {
  return add_link(object, name, NULL, names);
}

char *nx_list_names(hid_t object, bool of_attributes, size_t *size) {
  char *text = NULL;
  FILE *names = open_memstream(&text, size);
  if (of_attributes)
    H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_INC, NULL, add_attribute, names);
  else
    H5Literate(object, H5_INDEX_NAME, H5_ITER_INC, NULL, add_link, names);
  fclose(names);
  return text;
}

uint32_t nx_read_chunk(hid_t dataset, const hsize_t *origin, void *buffer, size_t capacity) {
  uint32_t skipped_filters = 0;
#if H5_VERSION_GE(2, 0, 0)
  H5Dread_chunk2(dataset, H5P_DEFAULT, origin, &skipped_filters, buffer, &capacity);
#else
  H5Dread_chunk(dataset, H5P_DEFAULT, origin, &skipped_filters, buffer);
#endif
  return skipped_filters;
}
