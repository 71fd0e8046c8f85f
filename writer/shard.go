package writer

import (
	"bytes"
	"encoding/json/v2"
	"errors"
	"fmt"
	"path"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
)

// A shard writes data files like a master. Its own file, the shard's index, has a log of all that it
// wrote, with references in place of the payload. The master replays the logs of all shards, so
// its sorting, trimming and detection of duplicates apply across them.

// shardLogPath is a dataset of bytes that holds a shardEntry as JSON on each line.
const shardLogPath = "/nxwriter_shard_log"

// shardEntry is the samples of one write or, as the last entry of a finished shard, its data files.
type shardEntry struct {
	StreamPath  string `json:"stream,omitzero"`
	IsMisdated  bool   `json:"misdated,omitzero"`
	KafkaTimeNs int64  `json:"kafka_time_ns,omitzero"`

	TimesNs    []int64          `json:"times_ns,omitempty"`
	References []byte           `json:"references,omitempty"`
	FrameID    *int64           `json:"frame_id,omitzero"`
	Attributes []frameAttribute `json:"attributes,omitempty"`

	DataFiles *dataFileState `json:"data_files,omitzero"`
}

type frameAttribute struct {
	Name  []byte     `json:"name"`
	Value valueState `json:"value"`
}

func (s *dataFileSet) isShard() bool { return s.master.options.DataFiles.Shard > 0 }

// logSamples takes a message with references. It does nothing in a master.
func (s *dataFileSet) logSamples(t *table, m *schemas.Message) {
	if !s.isShard() {
		return
	}
	entry := shardEntry{StreamPath: t.streamPath, IsMisdated: t.isMisdated, KafkaTimeNs: t.kafkaTimeNs, TimesNs: m.Times, References: m.Fields[0].Data}
	if m.HasID && t.spec.Schema.Frames {
		entry.FrameID = &m.ID
	}
	for i := range m.Attributes {
		entry.Attributes = append(entry.Attributes, frameAttribute{m.Attributes[i].Name, saveValue(&m.Attributes[i])})
	}
	s.appendToLog(&entry)
}

func (s *dataFileSet) registerShardLog() *column {
	s.shardLog = (&group{file: s.master, path: path.Dir(shardLogPath)}).registerColumn(path.Base(shardLogPath))
	return s.shardLog
}

func (s *dataFileSet) appendToLog(entry *shardEntry) {
	if s.shardLog == nil {
		s.registerShardLog().setLayout(newChunkedLayout(hdf5.Element{Type: ndarray.Uint8}, nil, largeChunkBytes, nil))
	}
	line, err := json.Marshal(entry)
	s.master.setError("encode an entry of", shardLogPath, err)
	s.shardLog.append(append(line, '\n'), len(line)+1)
}

// finishShard takes the place of finalizeContents. It sorts and trims only to make the streams' counts final.
func (f *File) finishShard(window Window) {
	for w := range f.allStreams() {
		if w.layout != nil {
			w.layout.sortAndTrim(window)
		}
	}
	f.dataFiles.appendToLog(&shardEntry{DataFiles: &f.dataFiles.dataFileState})
}

// JoinShard adds the samples and data files of a closed shard, whose index is at indexPath. The File must have data
// files enabled, and the shard's streams. Call it for each shard just before Finish, with no checkpoint in between.
func (f *File) JoinShard(indexPath string, window Window) error {
	f.dataFiles.closeCurrent() // the last of the files is no longer the open one
	replay := shardReplay{file: f, window: window, streams: map[string]*StreamWriter{}, firstSegment: int64(len(f.dataFiles.Segments))}
	for _, w := range f.streams {
		if IsBulk(w.spec) {
			replay.streams[w.path] = w
		}
	}
	err := scanLines(indexPath, shardLogPath, replay.applyEntry)
	if err == nil && !replay.isComplete {
		err = errors.New("the shard has not finished")
	}
	f.setError("join the shard", indexPath, err)
	return f.err
}

func scanLines(filePath, datasetPath string, visit func(line []byte) error) error {
	file, err := hdf5.Open(filePath, hdf5.Read)
	if err != nil {
		return err
	}
	defer file.Close()
	var remainingBytes []byte
	return closeAfter(file.Open(datasetPath))(func(dataset hdf5.Object) error {
		return ScanDataset(dataset, func(data []byte) error {
			remainingBytes = append(remainingBytes, data...)
			end := bytes.LastIndexByte(remainingBytes, '\n') + 1
			for line := range bytes.Lines(remainingBytes[:end]) {
				if err := visit(line); err != nil {
					return err
				}
			}
			remainingBytes = slices.Delete(remainingBytes, 0, end)
			return nil
		})
	})
}

type shardReplay struct {
	file         *File
	window       Window
	streams      map[string]*StreamWriter
	firstSegment int64 // the master's index of the shard's first segment
	isComplete   bool
}

func (r *shardReplay) applyEntry(line []byte) error {
	var entry shardEntry
	if err := json.Unmarshal(line, &entry); err != nil {
		return err
	}
	if entry.DataFiles != nil {
		r.addDataFiles(entry.DataFiles)
		return nil
	}
	w := r.streams[entry.StreamPath]
	if w == nil {
		return fmt.Errorf("the master has no bulk stream %s", entry.StreamPath)
	}
	m := r.buildMessage(&entry)
	switch t := w.ensureLayout().samples(); {
	case entry.IsMisdated:
		return w.WriteMisdated(m, 0, len(m.Times), entry.KafkaTimeNs)
	case m.Times[0] >= r.window.Start:
		return w.Write(m, 0, len(m.Times))
	case t.order.InitialValueCount == 0 || m.Times[0] >= t.time.readInt(t.order.InitialValueRow): // each shard has its own
		return w.WriteInitialValue(m, 0)
	}
	return nil
}

func (r *shardReplay) buildMessage(entry *shardEntry) *schemas.Message {
	field := newReferenceField()
	for data := range slices.Chunk(entry.References, referenceBytes) {
		location := decodeReference(data)
		if location.segmentIndex >= 0 {
			location.segmentIndex += r.firstSegment
		}
		field.Data = location.appendTo(field.Data)
	}
	m := &schemas.Message{Times: entry.TimesNs, Fields: []schemas.Field{field}}
	if m.HasID = entry.FrameID != nil; m.HasID {
		m.ID = *entry.FrameID
	}
	for _, attribute := range entry.Attributes {
		field := attribute.Value.toField()
		field.Name = attribute.Name
		m.Attributes = append(m.Attributes, field)
	}
	return m
}

func (r *shardReplay) addDataFiles(shard *dataFileState) {
	set := r.file.dataFiles
	for _, s := range shard.Segments {
		s.FileIndex += len(set.Files)
		set.Segments = append(set.Segments, s)
	}
	set.Files, r.isComplete = append(set.Files, shard.Files...), true
}
