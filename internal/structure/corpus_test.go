package structure

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"nxwriter/internal/ndarray"
)

const corpusDirectory = "../../../shared/corpus"

func readCorpus(t *testing.T, name string) []byte {
	t.Helper()
	compressed, err := os.ReadFile(filepath.Join(corpusDirectory, name+".json.gz"))
	if os.IsNotExist(err) {
		t.Skipf("no corpus of real structures in %s", corpusDirectory)
	}
	reader, err := gzip.NewReader(bytes.NewReader(compressed))
	if err != nil {
		t.Fatal(err)
	}
	document, err := io.ReadAll(reader)
	if err != nil {
		t.Fatal(err)
	}
	return bytes.ReplaceAll(document, []byte("STARTTIME"), []byte("0")) // a placeholder that the sender replaces
}

type nodeCounts struct{ groups, datasets, links, dangling, streams, runTimes int }

func TestCorpusParsesWithoutLoss(t *testing.T) {
	for name, expected := range map[string]nodeCounts{
		"ymir-2020-command":    {21, 11, 0, 0, 14, 0},
		"ymir-2022-basic":      {32, 6, 0, 0, 26, 0},
		"ymir-2022-tomography": {20, 15, 3, 3, 8, 0},
		"ymir-2024-camera":     {42, 30, 1, 1, 22, 0},
		"ymir-2024-detectors":  {43, 45, 1, 1, 22, 0},
		"bifrost-2024":         {963, 1454, 0, 0, 32, 2},
		"bifrost-2026-mcstas":  {893, 2457, 120, 120, 50, 0},
		"loki-2026":            {114, 84, 0, 0, 65, 0},
		"estia-2023":           {4, 2, 0, 0, 0, 0},
		"sans2d-2019-command":  {13, 18, 0, 0, 2, 0},
		"sans2d-2019-minimal":  {2, 1, 0, 0, 1, 0},
		"sans2d-2023":          {12, 18, 0, 0, 1, 0},
	} {
		t.Run(name, func(t *testing.T) {
			s := Parse(readCorpus(t, name))
			actual := nodeCounts{groups: -1} // the root is no node
			s.Walk(func(path string, g *Group) {
				actual.groups++
				actual.datasets += len(g.Datasets)
				actual.links += len(g.Links)
				actual.runTimes += len(g.RunTimes)
				checkGeometry(t, path, g.Attributes)
				for _, dataset := range g.Datasets {
					checkGeometry(t, path, dataset.Attributes)
				}
			})
			for _, stream := range s.Streams() {
				if !stream.Companion {
					actual.streams++
				}
			}
			for _, problem := range s.Problems {
				if problem.Link != "" {
					actual.dangling++
				} else if problem.Severity > Advice && !placeholder.MatchString(problem.Message) {
					t.Error(problem)
				}
			}
			assertEqual(t, fmt.Sprintf("%+v", actual), fmt.Sprintf("%+v", expected))
		})
	}
}

func checkGeometry(t *testing.T, path string, attributes []ndarray.Attribute) {
	t.Helper()
	for _, a := range attributes {
		if (a.Name == "vector" || a.Name == "offset") && a.Value.Type == ndarray.Text {
			t.Errorf("%s: %s is text", path, a.Name)
		}
	}
}
