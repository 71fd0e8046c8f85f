package sim

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"regexp"

	"nxwriter/internal/ingest/device"
)

type object = map[string]any

// Structure is the instrument's nexus_structure.
func Structure() []byte {
	instrument := []object{
		newTextDataset("name", "SIM"),
		newComponent("source", "NXsource", -25, newTextDataset("probe", "neutron"), newTextDataset("type", "Spallation Neutron Source")),
		newComponent("chopper", "NXdisk_chopper", -18,
			newGroup("top_dead_center", "NXlog", chopperTDC.newModule("tdct", object{})),
			chopperSpeed.newLog("rotation_speed", "Hz")),
		newComponent("monitor", "NXmonitor", -1, newGroup("events", "NXevent_data", monitor.newModule("ev44", object{}))),
		newComponent("detector", "NXdetector", 4, append(newPixelDatasets(), newGroup("events", "NXevent_data", detector.newModule("ev44", object{})))...),
		newComponent("camera", "NXdetector", 5,
			newGroup("data", "NXlog", camera.newModule("ad00", object{"dtype": "uint16", "array_size": []int{cameraHeight, cameraWidth}}))),
	}
	for _, m := range motors {
		instrument = append(instrument, newGroup(m.name, "NXpositioner", newTextDataset("depends_on", "."), m.newLog("value", m.units)))
	}
	entry := newGroup("entry", "NXentry",
		newTextDataset("title", "Simulated powder measurement"),
		object{"module": "mdat", "config": object{"items": []string{"start_time", "end_time"}}},
		newGroup("instrument", "NXinstrument", instrument...),
		newGroup("sample", "NXsample", newTextDataset("name", "Silicon powder"), newTextDataset("depends_on", "."), temperature.newLog("temperature", "K"),
			newGroup("cryostat", "NXenvironment", cryostat.newModule("arrow", object{"time_column": device.TimeColumn}))),
	)
	structure, err := json.Marshal(object{"children": []object{entry}}, json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		panic(err) // everything above is a number, text or a list of them
	}
	return numberOnItsLine.ReplaceAll(append(structure, '\n'), []byte(" $1"))
}

// numberOnItsLine keeps a row of numbers on one line, for those who edit the demo's structure.
var numberOnItsLine = regexp.MustCompile(`\n *(-?\d)`)

func newPixelDatasets() []object {
	const pitch = 10 // mm
	var numbers, x, y [detectorSide][detectorSide]int
	for row := range detectorSide {
		for column := range detectorSide {
			numbers[row][column] = 1 + row*detectorSide + column
			x[row][column] = pitch*column - pitch*(detectorSide-1)/2
			y[row][column] = pitch*row - pitch*(detectorSide-1)/2
		}
	}
	return []object{
		newDataset("detector_number", "int32", numbers),
		newDataset("x_pixel_offset", "double", x, newAttribute("units", "mm")),
		newDataset("y_pixel_offset", "double", y, newAttribute("units", "mm")),
	}
}

// newComponent is a group that lies z metres down the beam from the sample.
func newComponent(name, class string, z float64, children ...object) object {
	distance := newDataset("distance", "double", z,
		newAttribute("units", "m"), newAttribute("transformation_type", "translation"),
		newAttribute("vector", []float64{0, 0, 1}), newAttribute("depends_on", "."))
	return newGroup(name, class, append(children,
		newTextDataset("depends_on", "transformations/distance"), newGroup("transformations", "NXtransformations", distance))...)
}

func newGroup(name, class string, children ...object) object {
	return object{"type": "group", "name": name, "attributes": []object{newAttribute("NX_class", class)}, "children": children}
}

func newDataset(name, dtype string, values any, attributes ...object) object {
	node := object{"module": "dataset", "config": object{"name": name, "dtype": dtype, "values": values}}
	if len(attributes) > 0 {
		node["attributes"] = attributes
	}
	return node
}

func newTextDataset(name, value string) object { return newDataset(name, "string", value) }

func newAttribute(name string, values any) object { return object{"name": name, "values": values} }

func (s stream) newModule(name string, config object) object {
	config["topic"], config["source"] = s.topic, s.source
	return object{"module": name, "config": config}
}

func (s stream) newLog(name, units string) object {
	return newGroup(name, "NXlog", s.newModule("f144", object{"dtype": "double", "value_units": units}))
}
