package writer

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure"
	"nxwriter/schemas"
)

// newRandomEntry has groups whose headers have a random number of chunks, as a template leaves them.
func newRandomEntry(random *rand.Rand, stream, links string) *structure.Structure {
	group := func(name, children string) string {
		for i := range random.IntN(8) {
			children += fmt.Sprintf(`{"module":"dataset","config":{"name":"%d%s","values":1}},`, i, strings.Repeat("d", random.IntN(40)))
		}
		return fmt.Sprintf(`{"type":"group","name":%q,"children":[%s]},`, name, strings.TrimSuffix(children, ","))
	}
	entry := group("entry", group("array", stream)+group("links", links))
	entry = strings.Replace(strings.TrimSuffix(entry, ","), `"children"`, `"attributes":{"NX_class":"NXentry"},"children"`, 1)
	return structure.Parse([]byte(`{"children":[` + entry + `]}`))
}

func TestLiveFileGainsAndReplacesDatasetsWithAnyObjectHeaders(t *testing.T) {
	const (
		stream = `{"module":"da00","config":{"topic":"t","source":"s"}},`
		links  = `{"module":"link","config":{"name":"first","source":"/entry/array/v0"}},`
	)
	directory := t.TempDir()
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		check := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
		}
		create := func(name string) *os.File {
			handle, err := os.Create(filepath.Join(directory, fmt.Sprint(name, seed)))
			check(err)
			return handle
		}
		options, s := Options{Memory: func() int { return 1 << 20 }}, newRandomEntry(random, stream, links)
		if seed%3 > 0 {
			handle := create("template")
			check(CreateTemplate(handle, newRandomEntry(random, "", "")))
			template, err := os.Open(handle.Name())
			check(err)
			defer template.Close()
			options.Template = template
		}
		handle, window := create("run"), Window{1, math.MaxInt64}
		file, err := Create(handle, s, window, options)
		check(err)

		// Each message brings a new variable, and the last widens them all.
		const messageCount = 12
		m := schemas.Message{Times: []int64{0}}
		for i := range messageCount {
			name := fmt.Sprint("v", i, strings.Repeat("n", min(i, 1)*random.IntN(190)))
			m.Fields = append(m.Fields, schemas.Field{Name: []byte(name), Label: []byte(name), Unit: []byte("m")})
			value := ndarray.Scalar(ndarray.Int8, ndarray.Int(int64(i)))
			if m.Times[0]++; i == messageCount-1 {
				value = ndarray.Scalar(ndarray.Float64, ndarray.Float(0.5))
			}
			for k := range m.Fields {
				m.Fields[k].Type, m.Fields[k].Data = value.Type, value.Data
			}
			check(file.Streams()[0].Write(&m, 0, 1))
			check(file.Flush())
			if !file.h5.IsSWMR() {
				t.Fatalf("seed %d: the file is closed to readers", seed)
			}
		}
		check(file.Finish(window))
		check(file.Close([]byte("{}"), time.Now()))

		closedFile, err := hdf5.Open(handle.Name(), hdf5.Read)
		check(err)
		check(closeAfter(closedFile.Open("entry/links/first"))(func(o hdf5.Object) error {
			values, err := o.Value()
			if err == nil && (values.Len() != messageCount || values.At(3).Float64() != 3 || values.At(messageCount-1).Float64() != 0.5) {
				err = fmt.Errorf("the link leads to %v", values)
			}
			return err
		}))
		check(closedFile.Close())
	}
}
