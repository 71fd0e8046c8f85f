package hdf5

// #include "binding.h"
import "C"

import (
	"path"
	"strings"
)

// groupCache speeds up a File's path lookups, which cost more than most calls in a group with
// thousands of members. It keeps the latest parent group open, and remembers the addresses of the others.
type groupCache struct {
	openPath  string
	openGroup C.hid_t
	addresses map[string]C.uint64_t // by absolute path; nil unless the file is on a Storage
}

// locate returns a location, and objectPath relative to it. The caller holds libraryLock.
func (o Object) locate(objectPath string) (C.hid_t, *C.char) {
	cache, slash := o.groups, strings.LastIndexByte(objectPath, '/')
	if cache == nil || slash <= 0 || slash == len(objectPath)-1 {
		return o.id, cString(objectPath)
	}
	if objectPath == cache.openPath {
		return cache.openGroup, cString(".")
	}
	if parent := objectPath[:slash]; parent != cache.openPath {
		cache.closeGroup()
		if address, isKnown := cache.addresses[parent]; isKnown {
			cache.openGroup = C.nx_open_address(o.id, address)
		} else {
			cache.openGroup = C.H5Gopen2(o.id, cString(parent), defaultProperties)
			cache.add(parent, cache.openGroup)
		}
		if cache.openGroup > 0 {
			cache.openPath = parent
		}
	}
	return cache.openGroup, cString(objectPath[slash+1:])
}

func (c *groupCache) add(groupPath string, group C.hid_t) {
	if c != nil && c.addresses != nil && group > 0 && path.IsAbs(groupPath) {
		c.addresses[groupPath] = C.nx_address(group)
	}
}

func (c *groupCache) closeGroup() {
	if c != nil && c.openPath != "" {
		C.H5Gclose(c.openGroup)
		c.openPath = ""
	}
}

var (
	plainGroups = newSharedProperties(C.NX_GROUP_CREATE, func(list C.hid_t) { C.H5Pset_obj_track_times(list, false) })
	// Links and attributes stay in the group's object header, where adding one in SWMR mode is a single write.
	growableGroups = newSharedProperties(C.NX_GROUP_CREATE, func(list C.hid_t) {
		C.H5Pset_obj_track_times(list, false)
		C.H5Pset_link_phase_change(list, 64, 60)
		C.H5Pset_est_link_info(list, 32, 24)
		C.H5Pset_attr_phase_change(list, 64, 60)
	})
)

// CreateGroup creates a group. Only a growable one has free header space for links that are added
// after StartSWMR. With an empty path it is anonymous, and is deleted when it is closed unless it has been linked.
func (o Object) CreateGroup(groupPath string, isGrowable bool) (Object, error) {
	return openObject(func() C.hid_t {
		list := plainGroups()
		if isGrowable {
			list = growableGroups()
		}
		if groupPath == "" {
			return C.H5Gcreate_anon(o.id, list, defaultProperties)
		}
		parent, name := o.locate(groupPath)
		group := C.H5Gcreate2(parent, name, utf8Links(), list, defaultProperties)
		o.groups.add(groupPath, group)
		return group
	})
}
