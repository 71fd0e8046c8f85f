package structure

import (
	"fmt"
	"testing"

	"nxwriter/schemas"
)

func TestColumns(t *testing.T) {
	const noUnits = ` units=string[][""]`
	for _, test := range []struct{ node, expected, warning string }{
		{streamOf("f144", ``), `value unknown?` + noUnits, ""},
		{streamOf("f144", `,"dtype":"long","array_size":1,"unit":"m","value_units":"mm"`), `value int64[] units=string[]["mm"]`, ""},
		{streamOf("f144", `,"type":"FLOAT32","array_size":3`), `value float32[3]` + noUnits, ""},
		{streamOf("f142", `,"dtype":"double","array_size":0,"units":"K"`), `value float64[1] units=string[]["K"]`, ""},
		{streamOf("se00", `,"dtype":"float64","array_size":9`), `value float64[]`, ""},
		{streamOf("ADAr", `,"dtype":"uint16"`), `value uint16?`, ""},
		{streamOf("ADAr", `,"array_size":[1,1]`), `value unknown[1 1]`, ""},
		{streamOf("ADAr", `,"dtype":"uint16","array_size":"$AREADET$"`), `value uint16?`, "the first message decides the shape"},
		{streamOf("ev44", `,"dtype":"double","units":"m"`), `event_time_offset int32[] units=string[]["ns"]; event_id int32[]`, ""},
		{`{"module":"f144","config":{"topic":"t","source":"s","value_units":""},"attributes":{"units":"Hz"}}`, `value unknown? units=string[]["Hz"]`, ""},
		{`{"type":"stream","stream":{"writer_module":"senv","topic":"t","source":"s","type":"int"}}`, `value int32[]`, ""},
	} {
		s := parseExpecting(t, documentOf(test.node), Warning, test.warning)
		assertEqual(t, formatColumns(s.Root.Streams[0].Columns), test.expected)
	}
	plain, debug := parseValid(t, streamOf("ev42", ``)), parseValid(t, streamOf("ev42", `,"adc_pulse_debug":true`))
	assertEqual(t, fmt.Sprint(len(plain.Streams[0].Columns), len(debug.Streams[0].Columns)), "2 7")
	assertEqual(t, formatColumns(schemas.F144.Columns), `value unknown?`+noUnits) // the table is untouched
}

func TestSettings(t *testing.T) {
	for node, expected := range map[string]string{
		streamOf("f144", ``): `0 -1 true ""`,
		streamOf("f144", `,"chunk_size":64,"cue_interval":5,"meta_data":false,"compression":true`): `64 5 false "deflate"`,
		streamOf("ad00", `,"chunk_size":[2,3,4],"compression":"none"`):                             `24 1000 false "none"`,
		streamOf("al00", `,"cue_interval":5,"compression":false`):                                  `0 0 false "none"`,
	} {
		s := parseValid(t, node).Streams[0]
		assertEqual(t, fmt.Sprintf("%d %d %t %q", s.Chunk, s.CueInterval, s.Statistics, s.Compression), expected)
	}
}

func formatStream(s *Stream) string {
	formatted := "auto"
	if s.Schema != nil {
		formatted = s.Schema.Name
	}
	if s.Companion {
		formatted = "+" + formatted
	}
	if s.OnDemand {
		formatted += "?"
	}
	return formatted + ":" + string(s.LastValue) + s.LastValueTopic
}

func TestCompanionsAndLastValues(t *testing.T) {
	for nodes, expected := range map[string]string{
		streamOf("f144", ``):                                    "f144:search; +ep01:search; +al00:search",
		streamOf("tdct", ``):                                    "tdct:none; +ep01:search; +al00:search",
		streamOf("ev44", `,"last_value":"search"`):              "ev44:search",
		streamOf("auto", ``):                                    "auto:; +ep01?:search; +al00?:search",
		streamOf("f144", `,"last_value":"none"`):                "f144:none; +ep01:none; +al00:none",
		streamOf("f142", `,"enable_epics_con_info":false`):      "f142:search; +f142_alarms:search",
		streamOf("f144", ``) + "," + streamOf("alarm_info", ``): "f144:search; +ep01:search; al00:search",

		streamOf("f144", `,"last_value_topic":"L","enable_alarm_info":false`): "f144:compactedL; +ep01:compactedL",
	} {
		assertEqual(t, formatEach(parseValid(t, nodes).Streams, formatStream), expected)
	}
}

func TestAutoResolvesLikeTheNamedSchema(t *testing.T) {
	const config = `,"dtype":"int16","array_size":[2,2],"unit":"m","cue_interval":3,"variables":[{"name":"v"}]`
	format := func(s *Stream) string {
		return fmt.Sprint(formatStream(s), formatColumns(s.Columns), s.CueInterval, s.Statistics)
	}
	auto := parseValid(t, streamOf("auto", config)).Streams[0]
	for _, schema := range schemas.All {
		assertEqual(t, format(auto.As(schema)), format(parseValid(t, streamOf(schema.Name, config)).Streams[0]))
	}
	assertEqual(t, formatStream(auto), "auto:")
}

func TestGroupAttributesOfStreams(t *testing.T) {
	const origin = `topic=string[]["t"]; source=string[]["s"]`
	assertEqual(t, formatAttributes(parseValid(t, streamOf("auto", ``)).Attributes), origin)
	root := parseExpecting(t, `{"attributes":{"NX_class":"NXown"},"children":[`+streamOf("alarm_info", ``)+`]}`, Advice, "").Root
	assertEqual(t, formatAttributes(root.Attributes), `NX_class=string[]["NXown"]; writer_module=string[]["alarm_info"]; `+origin)
}

func TestDataArray(t *testing.T) {
	g := parseValid(t, streamOf("da00", `,
		"attributes":[{"name":"title","data":"T"}],
		"variables":[{"name":"counts","data_type":"uint32","shape":[2],"axes":["x"],"unit":"n","label":{"value":"c","size":9}},
			{"name":"loose","unit":4}],
		"constants":[{"name":"x","data":{"first":0,"last":1,"size":3},"axes":["x"]},
			{"name":"id","data":{"first":9007199254740993,"last":9007199254740997,"size":3}},
			{"name":"mask","data":[1,0,0,1],"shape":[2,2],"data_type":"int8"},
			{"name":"later","data_type":"float32","shape":[3]}]`))
	assertEqual(t, formatColumns(g.Streams[0].Columns),
		`counts uint32[2] units=string1[]["n"]; long_name=string9[]["c"]; axes=string6[]["time:x"]; loose unknown? units=string4[][""]`)
	assertEqual(t, formatColumns(g.Streams[0].Constants), `later float32[3]`)
	assertEqual(t, formatDatasets(g.Datasets), `x float64[3][0 0.5 1] axes=string1[]["x"]; `+
		`id int64[3][9007199254740993 9007199254740995 9007199254740997]; mask int8[2 2][1 0 0 1]`)
	assertEqual(t, formatAttributes(g.Attributes[:3]), `title=string[]["T"]; signal=string[]["counts"]; axes=string[2]["time" "x"]`)
}

func TestUndeclaredAxesAreNotSet(t *testing.T) {
	g := parseValid(t, streamOf("da00", `,"variables":[{"name":"counts"}]`))
	assertEqual(t, formatAttributes(g.Attributes[:2]), `signal=string[]["counts"]; NX_class=string[]["NXdata"]`)
}

func TestHistogram(t *testing.T) {
	assertEqual(t, formatColumns(parseValid(t, streamOf("hs01", ``)).Streams[0].Columns[:2]), "histograms unknown?; errors unknown?")
	g := parseValid(t, streamOf("hs00", `,"data_type":"uint64","error_type":"double","edge_type":"float",
		"shape":[{"size":2,"label":"time of flight","unit":"us","dataset_name":"tof","edges":[0,1,2]}]`))
	assertEqual(t, formatColumns(g.Streams[0].Columns[:2]), "histograms uint64[2]; errors float64[2]")
	assertEqual(t, formatDatasets(g.Datasets), `tof float32[3][0 1 2] units=string[]["us"]; axis=uint64[][1]`)
}

func TestInvalidSettingFallsBackToItsDefault(t *testing.T) {
	for config, expected := range map[string]string{
		`,"dtype":"flaot"`:          `children[0].config.dtype: unknown type "flaot"; expected one of float, double`,
		`,"chunk_size":-1`:          `chunk_size: expected non-negative integers, not "-1"`,
		`,"meta_data":"no"`:         "meta_data: expected true or false, not text",
		`,"compression":"zip"`:      `unknown value "zip"; expected one of none, deflate`,
		`,"last_value":"compacted"`: `"last_value_topic" is missing`,
	} {
		s := parseExpecting(t, documentOf(streamOf("f144", config)), Fault, expected)
		assertEqual(t, formatStream(s.Root.Streams[0]), "f144:search")
	}
}

func TestHistogramClaimsAllItsDatasets(t *testing.T) {
	for _, name := range []string{"timestamps", "data", "info_timestamp", "edges_2"} {
		parseExpecting(t, documentOf(streamOf("hs01", ""), datasetOf(name, `"values":1`)), Fault, name)
	}
	parseValid(t, streamOf("hs01", `,"shape":[{"size":1,"dataset_name":"edges_1","edges":[0,1]}]`))
}

func TestRequiredAndMaxSilence(t *testing.T) {
	for config, expected := range map[string]string{
		``:                                       "false 0s",
		`,"required":true,"max_silence":"1m30s"`: "true 1m30s",
		`,"max_silence":2.5`:                     "false 2.5s",
		`,"max_silence":"30 s"`:                  "false 30s",
	} {
		streams := parseValid(t, streamOf("f144", config)).Streams
		assertEqual(t, fmt.Sprint(streams[0].Required, streams[0].MaxSilence), expected)
		assertEqual(t, fmt.Sprint(streams[1].Required, streams[1].MaxSilence), "false 0s") // a companion
	}
	for _, value := range []string{`0`, `-1`, `"soon"`, `1e300`, `true`} {
		parseExpecting(t, documentOf(streamOf("f144", `,"max_silence":`+value)), Fault, "expected a positive duration")
	}
}

func TestFrameEncoding(t *testing.T) {
	const encoded = `,"frame_encoding":"bslz4","dtype":"uint16","array_size":[2,3]`
	s := parseValid(t, streamOf("ad00", encoded)).Streams[0]
	assertEqual(t, fmt.Sprintf("%s %s %v", s.FrameEncoding, s.Compression, s.DecodeContext(0).EncodedFrame.Shape), "bslz4 bslz4 [2 3]")
	parseExpecting(t, documentOf(streamOf("ad00", encoded+`,"compression":"zstd"`)), Warning, "compression: is ignored")
	parseExpecting(t, documentOf(streamOf("f144", encoded)), Fault, "applies only to the modules ad00 and ADAr")
	parseExpecting(t, documentOf(streamOf("ad00", `,"frame_encoding":"bslz4","dtype":"uint16"`)), Fault, `"array_size"`)
}

func TestDataArrayAttributesAcceptTheKeysOfOtherAttributes(t *testing.T) {
	g := parseValid(t, streamOf("da00", `,"attributes":[{"name":"a","value":"x"},{"name":"b","values":[1],"dtype":"int8"}]`))
	assertEqual(t, formatAttributes(g.Attributes[:2]), `a=string[]["x"]; b=int8[1][1]`)
}
