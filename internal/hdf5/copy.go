package hdf5

/*
#include "binding.h"

static herr_t copy_attribute(hid_t source, const char *name, const H5A_info_t *info, void *destination) {
  hid_t original = H5Aopen(source, name, H5P_DEFAULT);
  hid_t stored_type = H5Aget_type(original), type = H5Tcopy(stored_type), space = H5Aget_space(original);
  hid_t properties = H5Aget_create_plist(original);
  hssize_t count = H5Sget_simple_extent_npoints(space);
  void *data = calloc(count > 0 ? count : 1, H5Tget_size(type));
  hid_t copy = H5Acreate2(*(hid_t *)destination, name, type, space, properties, H5P_DEFAULT);
  herr_t status = H5Aread(original, type, data);
  if (status >= 0) {
    // References hold addresses in the source file, so they stay null.
    if (H5Tdetect_class(type, H5T_REFERENCE) <= 0)
      status = H5Awrite(copy, type, data);
#if H5_VERSION_GE(1, 12, 0)
    H5Treclaim(type, space, H5P_DEFAULT, data);
#else
    H5Dvlen_reclaim(type, space, H5P_DEFAULT, data);
#endif
  }
  free(data);
  H5Aclose(copy);
  H5Pclose(properties);
  H5Sclose(space);
  H5Tclose(type);
  H5Tclose(stored_type);
  H5Aclose(original);
  return status;
}

static void copy_attributes(hid_t source, hid_t destination) {
  H5Aiterate2(source, H5_INDEX_NAME, H5_ITER_INC, NULL, copy_attribute, &destination);
}

static void copy_symbolic_link(hid_t source, const char *name, hid_t destination, hid_t link_properties) {
  H5L_info_t info;
  if (H5Lget_info(source, name, &info, H5P_DEFAULT) < 0)
    return;
  char *value = malloc(info.u.val_size);
  H5Lget_val(source, name, value, info.u.val_size, H5P_DEFAULT);
  if (info.type == H5L_TYPE_SOFT)
    H5Lcreate_soft(value, destination, name, link_properties, H5P_DEFAULT);
  else
    H5Lcreate_ud(destination, name, info.type, value, info.u.val_size, link_properties, H5P_DEFAULT);
  free(value);
}

static unsigned get_superblock_version(hid_t file) {
  H5F_info2_t info = {0};
  H5Fget_info2(file, &info);
  return info.super.version;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"path"
)

// SupportsSWMR reports whether the file has the superblock of HDF5 1.10 or later, which StartSWMR requires.
func (f *File) SupportsSWMR() (isSupported bool, err error) {
	err = callLibrary(func() { isSupported = C.get_superblock_version(f.file) >= 3 })
	return isSupported, err
}

// Copy copies source, with all objects below it, to objectPath. For a group, that is about twice as fast as creating its members.
func (o Object) Copy(objectPath string, source Object) error {
	return callLibrary(func() {
		parent, name := o.locate(objectPath)
		if C.H5Ocopy(source.id, cString("."), parent, name, exactCopies(), utf8Links()) >= 0 && C.H5Iget_type(source.id) == C.H5I_GROUP {
			group := C.H5Gopen2(parent, name, defaultProperties)
			o.groups.add(objectPath, group)
			C.H5Gclose(group)
		}
	})
}

// CopyContents copies all attributes, links and objects of source into the empty file.
// Groups are created anew, in the file's own format.
func (f *File) CopyContents(source *File) error {
	return (&treeCopier{destination: f, pathsByAddress: map[uint64]string{}}).copyObject(source.Object, "/")
}

type treeCopier struct {
	destination    *File
	pathsByAddress map[uint64]string // the first path of each source object
}

func (c *treeCopier) copyObject(source Object, objectPath string) error {
	address, err := source.Address()
	if err != nil {
		return err
	}
	if firstPath, isCopied := c.pathsByAddress[address]; isCopied {
		return callLibrary(func() {
			C.H5Lcreate_hard(c.destination.id, cString(firstPath), c.destination.id, cString(objectPath), utf8Links(), defaultProperties)
		})
	}
	c.pathsByAddress[address] = objectPath
	if !source.IsGroup() {
		return c.destination.Copy(objectPath, source)
	}
	group := c.destination.Object
	if objectPath != "/" {
		if group, err = c.destination.CreateGroup(objectPath, true); err != nil {
			return err
		}
		defer group.Close()
	}
	names, err := source.Children()
	if err = errors.Join(err, callLibrary(func() { C.copy_attributes(source.id, group.id) })); err != nil {
		return err
	}
	for _, name := range names {
		if err := c.copyLink(source, name, group, path.Join(objectPath, name)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (c *treeCopier) copyLink(source Object, name string, destination Object, linkPath string) error {
	kind, err := source.LinkKind(name)
	if err != nil {
		return err
	}
	if kind != HardLink {
		return callLibrary(func() { C.copy_symbolic_link(source.id, cString(name), destination.id, utf8Links()) })
	}
	child, err := source.Open(name)
	if err != nil {
		return err
	}
	return errors.Join(c.copyObject(child, linkPath), child.Close())
}
