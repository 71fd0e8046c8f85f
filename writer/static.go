package writer

import (
	"math"
	"path"
	"slices"
	"time"

	"nxwriter/internal/config/version"
	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
)

// ReportName is the name of the NXnote, in the first NXentry, whose "data" holds the job's report.
const ReportName = "nxwriter_report"

func newTextAttribute(name, value string) ndarray.Attribute {
	return ndarray.Attribute{Name: name, Value: ndarray.String(value)}
}

func formatTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func (f *File) setAttributes(path string, attributes ...ndarray.Attribute) {
	f.withObject("set attributes of", path, newAttributeSetter(attributes))
}

func (f *File) writeRootAttributes(s *structure.Structure) {
	f.setAttributes("/",
		newTextAttribute("HDF5_Version", hdf5.Version()),
		newTextAttribute("file_name", f.handle.Name()),
		newTextAttribute("creator", "nxwriter commit "+version.Commit),
		newTextAttribute("file_time", formatTime(time.Now())))
	f.writeVersion("dynamic_version", s.DynamicVersion)
}

func (f *File) writeVersion(name, value string) {
	if value != "" {
		f.setAttributes("/", newTextAttribute(name, value))
	}
}

// writeGroups sets up every group's streams, links and run times and, in a new file, writes the group.
func (f *File) writeGroups(s *structure.Structure, isNew bool) {
	prototypes := newPrototypes(f)
	defer prototypes.close()
	s.Walk(func(groupPath string, g *structure.Group) {
		streamGroup := &group{file: f, path: groupPath}
		class := textOf(g.Attributes, "NX_class")
		for _, stream := range g.Streams {
			f.streams = append(f.streams, newStreamWriter(streamGroup, class, stream))
		}
		if isNew {
			if groupPath != "/" && !f.isInTemplate(groupPath) && prototypes.copyGroup(streamGroup, g.Attributes) {
				f.writeStaticDatasets(groupPath, g)
			} else {
				f.writeStatic(groupPath, g)
				streamGroup.createDeclaredColumns()
			}
		}
		if f.entryPath == "/" && f.readClass(groupPath) == "NXentry" {
			f.entryPath = groupPath
		}
		for _, r := range g.Resamples {
			f.resamples = append(f.resamples, resample{groupPath, r})
		}
		if f.declaredPlotName == "" && path.Dir(groupPath) == f.entryPath && isDeclaredPlot(g) {
			f.declaredPlotName = g.Name
		}
		for _, l := range g.Links {
			f.links = append(f.links, link{path: path.Join(groupPath, l.Name), target: l.Target})
		}
		for _, dataset := range g.Datasets {
			f.valuePaths = append(f.valuePaths, path.Join(groupPath, dataset.Name))
		}
		for _, name := range g.RunTimes {
			f.runTimePaths = append(f.runTimePaths, path.Join(groupPath, name))
		}
	})
}

// readClass reads the file, because a template may have given the class.
func (f *File) readClass(group string) (class string) {
	f.withObject("examine", group, func(o hdf5.Object) error {
		if value, err := o.Attribute("NX_class"); err == nil && len(value.Text) == 1 {
			class = value.Text[0]
		}
		return nil
	})
	return class
}

func (f *File) isInTemplate(objectPath string) bool {
	return f.options.Template != nil && f.exists(objectPath)
}

// writeStatic writes a group and its datasets. The template's values take precedence, but the structure's attributes do.
func (f *File) writeStatic(groupPath string, g *structure.Group) {
	if groupPath == "/" || f.isInTemplate(groupPath) {
		f.setAttributes(groupPath, g.Attributes...)
	} else {
		// These may gain members while the file is live; an entry gains the report.
		f.createGroup(groupPath, len(g.Streams)+len(g.Links)+len(g.Resamples) > 0 || path.Dir(groupPath) == "/", g.Attributes...)
	}
	f.writeStaticDatasets(groupPath, g)
}

func (f *File) writeStaticDatasets(groupPath string, g *structure.Group) {
	for _, dataset := range g.Datasets {
		if datasetPath := path.Join(groupPath, dataset.Name); f.isInTemplate(datasetPath) {
			f.setAttributes(datasetPath, dataset.Attributes...)
		} else {
			f.createValue(datasetPath, dataset.Value, dataset.Attributes...)
		}
	}
}

func newAttributeSetter(attributes []ndarray.Attribute) func(hdf5.Object) error {
	return func(o hdf5.Object) error { return o.SetAttributes(attributes...) }
}

// estimateBytes is an upper bound of the space that a value and attributes take in an object header.
func estimateBytes(value ndarray.Array, attributes []ndarray.Attribute) int {
	size := len(value.Data)
	for _, text := range value.Text {
		size += max(len(text)+48, value.Width)
	}
	for _, a := range attributes {
		size += estimateBytes(a.Value, nil)
	}
	return size
}

func (f *File) createGroup(path string, isGrowable bool, attributes ...ndarray.Attribute) {
	f.runLibraryCall("create", path, func() error { return closeAfter(f.h5.CreateGroup(path, isGrowable))(newAttributeSetter(attributes)) })
}

func (f *File) createValue(path string, value ndarray.Array, attributes ...ndarray.Attribute) {
	f.trackValue(path, value)
	f.runLibraryCall("create", path, func() error { return closeAfter(f.h5.CreateValue(path, value))(newAttributeSetter(attributes)) })
}

// writeValues writes datasets that may exist already.
func (f *File) writeValues(values []objectSpec) {
	growth := headerGrowth{}
	values = slices.DeleteFunc(values, func(spec objectSpec) bool {
		if !f.exists(spec.path) {
			growth.addLink(spec.path)
			return false
		}
		f.withObject("write", spec.path, func(o hdf5.Object) error { return o.SetValue(spec.value) })
		return true
	})
	defer f.prepareHeaders(growth)()
	for _, spec := range values {
		f.createValue(spec.path, spec.value, spec.attributes...)
	}
}

func (f *File) getRunTimeValues(window Window) (values []objectSpec) {
	for _, datasetPath := range f.runTimePaths {
		timeText := formatTime(time.Unix(0, window.Start))
		if path.Base(datasetPath) == "end_time" {
			if window.Stop == math.MaxInt64 {
				continue
			}
			timeText = formatTimeNs(window.Stop + 1) // a window that ends at a switch stops 1 ns before it
		}
		values = append(values, objectSpec{path: datasetPath, value: ndarray.String(timeText)})
	}
	return values
}

func (f *File) writeReport(report []byte, now time.Time) {
	notePath := path.Join(f.entryPath, ReportName)
	for f.exists(notePath) {
		notePath += "_"
	}
	f.stopSWMR()
	f.createGroup(notePath, true, newTextAttribute("NX_class", "NXnote"))
	f.createValue(notePath+"/description", ndarray.String("What was written, what was left out, and why"))
	f.createValue(notePath+"/date", ndarray.String(formatTime(now)))
	f.createValue(notePath+"/type", ndarray.String("application/json"))
	// NXnote defines "data" as binary, which validators accept of fixed-length text only.
	f.createValue(notePath+"/data", fixedText("data", string(report)).Value)
}
