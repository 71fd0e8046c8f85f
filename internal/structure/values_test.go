package structure

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"math"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func TestStaticValues(t *testing.T) {
	for _, test := range []struct{ config, expected, warning string }{
		{`"values":3`, `int64[][3]`, ""},
		{`"value":2.5`, `float64[][2.5]`, ""},
		{`"values":"é,]\"["`, `string[]["é,]\"["]`, ""},
		{`"values":false`, `int8[][0]`, ""},
		{`"values":true,"dtype":"int32"`, `int32[1][1]`, ""},
		{`"values":[ ]`, `float64[0][]`, ""},
		{`"values":[[],[]],"dtype":"int"`, `int32[2 0][]`, ""},
		{`"values":[[[1,2],[3,4]] , [[5,6],[7,-8]]]`, `int64[2 2 2][1 2 3 4 5 6 7 -8]`, ""},
		{`"values":[1,2e0],"dtype":"double","type":"Short"`, `int16[2][1 2]`, ""},
		{`"values":[9007199254740993,-9223372036854775808]`, `int64[2][9007199254740993 -9223372036854775808]`, ""},
		{`"values":18446744073709551615`, `uint64[][18446744073709551615]`, ""},
		{`"values":9007199254740993.0,"dtype":"int64"`, `int64[][9007199254740993]`, ""},
		{`"values":0.1,"dtype":"float32"`, `float32[][0.10000000149011612]`, ""},
		{`"values":9007199254740993,"dtype":"double"`, `float64[][9.007199254740992e+15]`, ""},
		{`"values":["1.5","NaN"],"dtype":"double"`, `float64[2][1.5 NaN]`, ""},
		{`"values":[1.50,"a"],"dtype":"string","string_size":1`, `string[2]["1.50" "a"]`, ""},
		{`"values":[1,300],"dtype":"uint8"`, `int64[2][1 300]`, `"300" does not fit uint8`},
		{`"values":-1,"dtype":"uint64"`, `int64[][-1]`, `"-1" does not fit uint64`},
		{`"values":[1,0.5],"dtype":"int32"`, `float64[2][1 0.5]`, `"0.5" does not fit int32`},
		{`"values":1e300,"dtype":"float"`, `float64[][1e+300]`, "stored as float64"},
		{`"values":1e999`, `string[]["1e999"]`, "stored as string"},
		{`"values":[0.5,9007199254740993]`, `string[2]["0.5" "9007199254740993"]`, "stored as string"},
		{`"values":18446744073709551616`, `string[]["18446744073709551616"]`, "stored as string"},
		{`"values":"high","dtype":"int"`, `string[]["high"]`, `"high" does not fit int32`},
		{`"values":[1,null]`, `float64[2][1 NaN]`, "null is stored as NaN"},
		{`"values":[[1],[],[2,3]]`, `int64[3 2][1 0 0 0 2 3]`, "padded to the shape [3 2]"},
		{`"values":"$TITLE$"`, `string[]["$TITLE$"]`, `placeholder "$TITLE$"`},
	} {
		s := parseExpecting(t, documentOf(datasetOf("d", test.config)), Warning, test.warning)
		assertEqual(t, formatDatasets(s.Root.Datasets), "d "+test.expected)
	}
}

func TestLegacyDatasets(t *testing.T) {
	for _, test := range []struct{ keys, expected, warning string }{
		{`"values":[1,2]`, `int64[2][1 2]`, ""},
		{`"values":0.1,"dataset":{"type":"float"}`, `float64[][0.1]`, ""},
		{`"values":[1,2,3,4],"dataset":{"dtype":"uint8","size":[2,2]}`, `uint8[2 2][1 2 3 4]`, ""},
		{`"values":[1,2,3],"dataset":{"size":["unlimited",1]}`, `int64[3 1][1 2 3]`, ""},
		{`"values":"ab","dataset":{"type":"string","string_size":8}`, `string8[]["ab"]`, ""},
		{`"values":"abc","dataset":{"string_size":2}`, `string3[]["abc"]`, "would truncate the text"},
	} {
		s := parseExpecting(t, documentOf(`{"type":"dataset","name":"d",`+test.keys+`}`), Warning, test.warning)
		assertEqual(t, formatDatasets(s.Root.Datasets), "d "+test.expected)
	}
}

func TestAttributes(t *testing.T) {
	for attributes, expected := range map[string]string{
		`{"a":"x","b":1,"c":true,"d":[0.5]}`:                    `a=string[]["x"]; b=int64[][1]; c=int8[][1]; d=float64[1][0.5]`,
		`[{"a":1},{"name":"a","value":2,"type":"uint8"}]`:       `a=uint8[][2]`,
		`[{"name":"a","values":[1,2]}]`:                         `a=float64[2][1 2]`,
		`[{"name":"a","values":[9007199254740993]}]`:            `a=int64[1][9007199254740993]`,
		`[{"name":"vector","values":[0,"1"],"dtype":"string"}]`: `vector=float64[2][0 1]`,
		`[{"name":"offset","values":0.5,"dtype":"string"}]`:     `offset=float64[][0.5]`,
		`[{"name":"offset","values":"none","dtype":"string"}]`:  `offset=string[]["none"]`,
		`[{"name":"serial","values":12,"dtype":"string"}]`:      `serial=string[]["12"]`,
	} {
		assertEqual(t, formatAttributes(parseExpecting(t, `{"children":[],"attributes":`+attributes+`}`, Advice, "").Root.Attributes), expected)
	}
}

func TestDecimalsAgreeWithStrconv(t *testing.T) {
	decimals := rapid.StringMatching(`-?(0|[1-9][0-9]{0,14})\.[0-9]{1,17}`)
	for seed := range 5000 {
		literal := decimals.Example(seed)
		expected, _ := strconv.ParseFloat(literal, 64)
		if actual, _, ok := parseNumber([]byte(literal)); !ok || math.Float64bits(actual.Float64()) != math.Float64bits(expected) {
			t.Fatalf("%s is read as %v", literal, actual)
		}
	}
}

func TestRaggedRowsKeepTheirIndices(t *testing.T) {
	cubes := rapid.SliceOfN(rapid.SliceOfN(rapid.SliceOfN(rapid.Int64(), 1, 4), 1, 4), 1, 4)
	for seed := range 300 {
		cube := cubes.Example(seed)
		values, _ := json.Marshal(cube, jsontext.WithIndent(" "))
		actual := Parse([]byte(documentOf(datasetOf("d", `"values":`+string(values))))).Root.Datasets[0].Value
		for i, plane := range cube {
			for j, row := range plane {
				for k, expected := range row {
					assertEqual(t, actual.At((i*actual.Shape[1]+j)*actual.Shape[2]+k).String(), strconv.FormatInt(expected, 10))
				}
			}
		}
	}
}

func TestOffsetWithoutUnitsGetsThemWithAWarning(t *testing.T) {
	for attributes, expected := range map[string]string{
		`"transformation_type":"rotation","units":"deg"`:   "m",
		`"transformation_type":"translation","units":"mm"`: "mm",
	} {
		root := parseExpecting(t, `{"children":[],"attributes":{"offset":[0,0,1],`+attributes+`}}`, Warning, "no offset_units").Root
		assertEqual(t, formatAttributes(root.Attributes[3:]), `offset_units=string[]["`+expected+`"]`)
	}
}

func TestZeroOffsetIsCompleted(t *testing.T) {
	const kind = `transformation_type=string[]["rotation"]; `
	for attributes, expected := range map[string]string{
		`"transformation_type":"rotation","offset":0.0`:                   kind + `offset=float64[3][0 0 0]; offset_units=string[]["m"]`,
		`"transformation_type":"rotation","offset":0,"offset_units":"mm"`: kind + `offset=float64[3][0 0 0]; offset_units=string[]["mm"]`,
		`"offset":0`: `offset=int64[][0]`,
	} {
		assertEqual(t, formatAttributes(parseExpecting(t, `{"children":[],"attributes":{`+attributes+`}}`, Advice, "").Root.Attributes), expected)
	}
}

func TestNullAttributeIsAbsent(t *testing.T) {
	assertEqual(t, formatAttributes(parseExpecting(t, `{"children":[],"attributes":{"units":null,"a":1}}`, Advice, "").Root.Attributes), "a=int64[][1]")
}

func TestBareNonFiniteNumbers(t *testing.T) {
	for config, expected := range map[string]string{
		`"values":NaN`:       "d float64[][NaN]",
		`"values":-Infinity`: "d float64[][-Inf]",
		`"values":[[1,Infinity],[NaN, -Infinity ]]`:     "d float64[2 2][1 +Inf NaN -Inf]",
		`"values":[NaN,Infinity],"dtype":"float"`:       "d float32[2][NaN +Inf]",
		`"values":["NaN",Infinity]`:                     `d string[2]["NaN" "Infinity"]`,
		`"values":"-Infinity","attributes":{"NaN":NaN}`: `d string[]["-Infinity"] NaN=float64[][NaN]`,
	} {
		assertEqual(t, formatDatasets(parseValid(t, datasetOf("d", config)).Datasets), expected)
	}
	s := parseExpecting(t, documentOf(datasetOf("d", `"values":[1,NaN],"dtype":"int32"`)), Warning, `"NaN" does not fit int32`)
	assertEqual(t, formatDatasets(s.Root.Datasets), "d float64[2][1 NaN]")
	for _, value := range []string{"1NaN", "NaN1", "-NaN", "nan", "--Infinity", "{NaN:1}", "[NaN NaN]"} {
		parseExpecting(t, documentOf(datasetOf("d", `"values":`+value)), Fatal, "not valid JSON")
	}
	parseExpecting(t, documentOf("NaN"), Fault, "not a number")
	parseExpecting(t, documentOf(streamOf("f144", `,"array_size":NaN`)), Fault, `not "NaN"`)
}
