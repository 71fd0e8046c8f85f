package writer

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// This file stores what messages repeat and the file has once: a data array's constants and a
// histogram's edges. If one changes, every version is kept, and a field holds each row's version.

const (
	// maxDigestCount limits the size of a checkpoint. A value that recurs after this many
	// others is stored again, as a new version.
	maxDigestCount = 1024
	// maxQueuedVersionBytes limits the memory of the versions that wait for the next flush.
	maxQueuedVersionBytes = 4 << 20
	// versionOverheadBytes is what a queued version counts for in addition to its data.
	versionOverheadBytes = 4 << 10
)

type digest [sha256.Size]byte

type constant struct {
	path               string
	declaredAttributes []ndarray.Attribute
	unitsAndAxes       unitsAndAxes

	versionCount int
	// versions lacks version 0 while that is the structure's value and no message has had it.
	versions       map[digest]int
	currentVersion int
	// Both are set once there are two versions.
	versionsPath  string
	versionField  *field
	linkedVersion int // the one at path; 0 until the file is closed

	// isDeferred says that the structure has no dataset for the constant. Version 0 then
	// stays in deferredValue until there is a second version.
	isDeferred    bool
	deferredValue schemas.Field

	// Some producers send a constant only when it changes, so rows inherit the newest from before the start.
	heldValue     schemas.Field
	heldTimeNs    int64
	isHeldPending bool
	// Once a message of the window has had the constant, only the inheritingRowCount rows before it inherit.
	isInWindow         bool
	inheritingRowCount int

	lastValue schemas.Field // so that an unchanged value costs only a comparison
}

// constantSet holds the constants of one table.
type constantSet struct {
	*table
	list        []*constant
	queuedBytes int
}

func (s *constantSet) add(name string, attributes []ndarray.Attribute) *constant {
	c := &constant{path: path.Join(s.path, name), declaredAttributes: attributes, versions: map[digest]int{}}
	s.list = append(s.list, c)
	return c
}

func (s *constantSet) paths() (paths []string) {
	for _, c := range s.list {
		paths = append(paths, c.path)
	}
	return paths
}

// hold copies a value from before the start if it is the newest. It writes nothing,
// because the first message of the window may have its own.
func (c *constant) hold(inputField *schemas.Field, timeNs int64, laterInLog bool) {
	if timeNs > c.heldTimeNs || timeNs == c.heldTimeNs && laterInLog {
		CopyField(&c.heldValue, inputField, inputField.Data)
		c.heldTimeNs, c.isHeldPending = timeNs, true
	}
}

// applyHeld gives the held values to the rows that lack their own, including
// rows that are already written, because messages may arrive out of order.
func (s *constantSet) applyHeld() {
	for _, c := range s.list {
		if !c.isHeldPending || c.isInWindow && c.inheritingRowCount == 0 {
			continue
		}
		currentVersion, rowCount := c.currentVersion, s.rowCount()
		s.selectVersion(c, &c.heldValue, c.heldTimeNs)
		heldVersion := encodeInt64(c.currentVersion)
		if c.isHeldPending = false; c.isInWindow {
			c.currentVersion, c.lastValue.Type, rowCount = currentVersion, ndarray.Unknown, c.inheritingRowCount
		}
		if c.versionField != nil && rowCount > 0 {
			c.versionField.overwrite(0, bytes.Repeat(heldVersion, rowCount))
		}
	}
}

// update takes the value that the next row has for a constant.
func (s *constantSet) update(c *constant, inputField *schemas.Field, timeNs int64) {
	if !c.isInWindow && inputField.Type != ndarray.Unknown && timeNs > c.heldTimeNs { // an initial value is not newer
		c.isInWindow, c.inheritingRowCount = true, s.rowCount()
	}
	s.selectVersion(c, inputField, timeNs)
}

// selectVersion makes a value the constant's current version, and stores it if it is new.
func (s *constantSet) selectVersion(c *constant, inputField *schemas.Field, timeNs int64) {
	last := &c.lastValue
	if !c.unitsAndAxes.matchesLast(inputField) {
		c.unitsAndAxes.check(s.file, c.path, c.declaredAttributes, inputField, timeNs)
		last.Type = ndarray.Unknown
	}
	if inputField.Type == ndarray.Unknown { // an axis without edges
		return
	}
	if inputField.Type == last.Type && slices.Equal(inputField.Shape, last.Shape) && bytes.Equal(inputField.Data, last.Data) {
		return
	}
	CopyField(last, inputField, inputField.Data)
	sum := c.computeDigest(inputField)
	version, isKnown := c.versions[sum]
	if !isKnown && !s.tryFirstVersion(c, inputField) {
		version = s.addVersion(c, inputField, timeNs)
	}
	c.versions[sum], c.currentVersion = version, version
	if len(c.versions) > maxDigestCount {
		maps.DeleteFunc(c.versions, func(_ digest, old int) bool { return old > 0 && old < c.versionCount-maxDigestCount/2 })
	}
}

func (c *constant) computeDigest(inputField *schemas.Field) digest {
	hash := sha256.New()
	units, axes := c.unitsAndAxes.resolve(inputField)
	hash.Write(fmt.Appendf(nil, "%d %v %q %q", inputField.Type, inputField.Shape, units, axes))
	hash.Write(inputField.Data)
	return digest(hash.Sum(nil))
}

func copyToArray(inputField *schemas.Field) ndarray.Array {
	value := ndarray.Array{Type: inputField.Type, Shape: slices.Clone(inputField.Shape), Data: slices.Clone(inputField.Data)}
	if inputField.Type == ndarray.Text {
		value.Data = nil
		for element := range slices.Chunk(inputField.Data, max(1, inputField.Width)) {
			value.Text = append(value.Text, decodeText(element))
		}
		value.Text = append(value.Text, make([]string, value.Len()-len(value.Text))...)
	}
	return value
}

// tryFirstVersion reports whether a new value is version 0: the first to arrive or,
// if the file already has the dataset, the first that equals it.
func (s *constantSet) tryFirstVersion(c *constant, inputField *schemas.Field) bool {
	if len(c.versions) > max(c.versionCount-1, 0) || c.versionCount > maxDigestCount { // a message has had version 0
		return false
	}
	c.versionCount = max(c.versionCount, 1)
	switch {
	case c.isDeferred:
		CopyField(&c.deferredValue, inputField, inputField.Data)
	case s.file.exists(c.path):
		units, axes := c.unitsAndAxes.resolve(inputField)
		return units == c.unitsAndAxes.Units && axes == c.unitsAndAxes.Axes && equalsWithinRounding(s.file.readValue(c.path), copyToArray(inputField))
	default:
		s.queueFirstVersion(c, inputField)
	}
	return true
}

func (s *constantSet) queueFirstVersion(c *constant, inputField *schemas.Field) {
	s.file.queueValue(c.path, copyToArray(inputField), mergeAttributes(c.declaredAttributes, messageAttributes(inputField)))
}

func (c *constant) versionPath(version int) string {
	return path.Join(c.versionsPath, fmt.Sprint("version_", version))
}

func (s *constantSet) addVersion(c *constant, inputField *schemas.Field, timeNs int64) (version int) {
	f, value := s.file, copyToArray(inputField)
	if c.versionField == nil {
		s.startVersions(c)
		f.warn("%s: began as %s, but %s came at %s; %s has each version, and %s says which is each row's", c.path,
			formatPreview(f.readValue(c.path), c.unitsAndAxes.Units), formatPreview(value, decodeText(inputField.Unit)),
			formatTimeNs(timeNs), c.versionsPath, c.versionField.path)
	}
	version = c.versionCount
	c.versionCount++
	f.queueValue(c.versionPath(version), value, mergeAttributes(messageAttributes(inputField), c.declaredAttributes))
	if s.queuedBytes += versionOverheadBytes + len(inputField.Data); s.queuedBytes > maxQueuedVersionBytes {
		s.queuedBytes = 0
		f.createPending()
	}
	return version
}

// startVersions creates a subgroup for the versions, so that readers do not take them for coordinates.
func (s *constantSet) startVersions(c *constant) {
	name := path.Base(c.path)
	if c.isDeferred {
		c.path = path.Join(s.path, s.getUnusedName(name))
		s.queueFirstVersion(c, &c.deferredValue)
		c.isDeferred, c.deferredValue = false, schemas.Field{}
	}
	c.versionsPath = path.Join(s.path, s.getUnusedName(name+"_versions"))
	s.file.queueGroup(c.versionsPath, "NXcollection")
	c.versionField = s.addField("", schemas.Column{Name: name + "_version", Type: ndarray.Int64, Shaped: true}, true)
	c.versionField.fill(s.rowCount(), []byte{0})
	s.file.createPending()
	s.file.createLink(&link{path: c.versionPath(0), target: c.path})
}

// formatPreview formats the first elements of a value and the last.
func formatPreview(value ndarray.Array, units string) string {
	const maxElementCount = 6
	var elements []string
	for i := 0; i < value.Len() && value.Type != ndarray.Unknown; i++ {
		switch {
		case i == maxElementCount-2 && value.Len() > maxElementCount:
			elements, i = append(elements, "…"), value.Len()-2
		case value.Type == ndarray.Text:
			elements = append(elements, fmt.Sprintf("%.40q", value.Text[i]))
		default:
			elements = append(elements, value.At(i).String())
		}
	}
	return strings.TrimSpace(fmt.Sprintf("%v %.100s", elements, units))
}

// appendVersions completes the row that was just appended.
func (s *constantSet) appendVersions() {
	for _, c := range s.list {
		if c.versionField != nil {
			c.versionField.appendInt(int64(c.currentVersion))
		}
	}
}

// currentVersions returns the current versions that are not 0, by the constant's index.
func (s *constantSet) currentVersions() map[int]int {
	versions := map[int]int{}
	for i, c := range s.list {
		if c.currentVersion != 0 {
			versions[i] = c.currentVersion
		}
	}
	return versions
}

// hasVersionsOf is false only for a row with the version -1, which release 03e429b wrote past 100 versions.
func (s *constantSet) hasVersionsOf(row int) bool {
	return !slices.ContainsFunc(s.list, func(c *constant) bool { return c.versionField != nil && c.versionField.readInt(row) < 0 })
}

// markVersionTargets gives the attribute "target" to the version that also has the constant's main name.
func (s *constantSet) markVersionTargets(out *finalWrites) {
	for _, c := range s.list {
		if c.versionField != nil {
			versionPath := c.versionPath(c.linkedVersion)
			out.setAttributes(versionPath, newTextAttribute("target", versionPath))
		}
	}
}

// linkVersionsOf links a row's versions to the constants' main names. It reports whether any constant has versions.
func (s *constantSet) linkVersionsOf(row int) (hasVersions bool) {
	for _, c := range s.list {
		if c.versionField == nil {
			continue
		}
		hasVersions = true
		if version := int(c.versionField.readInt(row)); version != 0 {
			c.linkedVersion = version
			s.file.createPending()
			s.file.remove(c.path)
			s.file.createLink(&link{path: c.path, target: c.versionPath(version)})
		}
	}
	return hasVersions
}
