package writer

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer/codec"
)

const frameAttributePrefix = "frame_attribute_"

var frameIDName = []byte("frame_id")

// framesLayout is an NXlog of a camera's frames, with each frame's id and attributes beside it.
type framesLayout struct {
	*table
	droppedFrameCount int64

	// Storage for the current message, which is reused.
	messageFields []schemas.Field
	name          []byte
	id            []byte
	// messageNumber tells which attributes the current message has already had.
	messageNumber int
	lastMessage   map[*field]int
}

func newFramesLayoutWithoutFields(t *table) *framesLayout {
	t.isDetectorData = true
	t.declareTimes(smallChunkBytes, timeAttributes)
	return &framesLayout{table: t, id: make([]byte, 8), lastMessage: map[*field]int{}}
}

func newFramesLayout(t *table) *framesLayout {
	l := newFramesLayoutWithoutFields(t)
	t.declareFields()
	return l
}

func (l *framesLayout) write(m *schemas.Message, from, to int) error {
	l.messageFields = append(l.messageFields[:0], m.Fields[0])
	frame := &l.messageFields[0]
	if err := l.checkFrame(frame, l.fields[0]); err != nil {
		return err
	}
	if err := l.chooseElementType(frame); err != nil {
		return err
	}
	if m.HasID {
		binary.LittleEndian.PutUint64(l.id, uint64(m.ID))
		l.messageFields = append(l.messageFields, schemas.Field{Name: frameIDName, Type: ndarray.Int64, Data: l.id})
	}
	if err := l.matchFields(l.messageFields, from, to, m.Times[from], l); err != nil {
		return err
	}
	l.messageNumber++
	for i := range m.Attributes {
		l.matchAttribute(&m.Attributes[i], m.Times[from])
	}
	l.appendRows(m, l.messageFields, from, to)
	return nil
}

// checkFrame checks the encoding of a frame for the field value, and may correct its shape.
func (l *framesLayout) checkFrame(frame *schemas.Field, value *field) error {
	if frame.Encoded {
		if err := checkEncodedFrame(frame); err != nil {
			return fmt.Errorf("frame_encoding %q: %w", l.spec.FrameEncoding, err)
		}
	}
	l.correctAxisOrder(frame, value)
	return nil
}

// checkEncodedFrame checks a chunk's framing. It decodes only a chunk that column.appendChunk must decode.
func checkEncodedFrame(frame *schemas.Field) error {
	if len(frame.Data) == frame.RowSize() {
		return codec.BSLZ4.Decode(make([]byte, frame.RowSize()), frame.Data, frame.ElementSize())
	}
	return codec.CheckBSLZ4(frame.Data, frame.RowSize(), frame.ElementSize())
}

func (l *framesLayout) resolveField(given *schemas.Field) (*field, error) {
	return l.addUndeclaredField(given.Name, true)
}

// correctAxisOrder gives the declared shape to a frame whose dimensions are listed
// in reverse, as EPICS lists them. The order of the pixels is the same.
func (l *framesLayout) correctAxisOrder(frame *schemas.Field, value *field) {
	declared := value.declared.Shape
	if len(frame.Shape) != len(declared) || slices.Equal(frame.Shape, declared) {
		return
	}
	for axis, length := range frame.Shape {
		if length != lengthFromEnd(declared, axis) {
			return
		}
	}
	if !value.hasWarned {
		value.hasWarned = true
		l.file.warn("%s: frames list their dimensions as %v, the reverse of array_size; they are stored as %v", value.path, frame.Shape, declared)
	}
	frame.Shape = declared
}

// chooseElementType takes the type of the first frame if the declared type cannot hold all of its
// values. Converting later, at the first bright pixel, would copy every frame and break live readers.
func (l *framesLayout) chooseElementType(frame *schemas.Field) error {
	value := l.fields[0]
	declared := value.declared.Type
	if value.rowCount > 0 || declared == ndarray.Unknown || holdsType(declared, frame.Type) {
		return nil
	}
	l.file.warn("%s: stored as %v, the type of the first frame, because dtype %v cannot hold that type", value.path, frame.Type, declared)
	if value.declared.Type = frame.Type; !value.hasLayout() {
		return nil
	}
	return value.retype(elementOf(frame))
}

// holdsType reports whether the type stored holds every value of the type given exactly.
func holdsType(stored, given ndarray.Type) bool {
	if stored == given {
		return true
	}
	return stored.Size() > given.Size() && (stored.IsFloat() || !given.IsFloat() && (stored.IsSigned() || !given.IsSigned()))
}

// matchAttribute adds an attribute to the matched fields. One that cannot be stored does not reject its frame.
func (l *framesLayout) matchAttribute(attribute *schemas.Field, timeNs int64) {
	l.name = append(append(l.name[:0], frameAttributePrefix...), attribute.Name...)
	f := l.findField(l.name)
	for f != nil && l.lastMessage[f] == l.messageNumber { // the frame has two attributes of this name
		l.name = append(l.name, '_')
		f = l.findField(l.name)
	}
	var err error
	if f == nil {
		if f, err = l.addUndeclaredField(l.name, true); f != nil && attribute.Type != ndarray.Text {
			f.attributes = []ndarray.Attribute{newTextAttribute("units", "")}
		}
	}
	if err == nil {
		err = f.prepare(attribute, 0, 1, timeNs)
	}
	if err != nil {
		l.file.warn("%s: a frame attribute is not written: %v", l.path, err)
		return
	}
	l.lastMessage[f] = l.messageNumber
	l.messageFields, l.matched = append(l.messageFields, *attribute), append(l.matched, f)
}

func (l *framesLayout) sortAndTrim(window Window) {
	l.table.sortAndTrim(window)
	if ids := l.findField(frameIDName); ids != nil && !l.isMisdated && !l.file.dataFiles.isShard() { // other shards have the other ids
		l.countDroppedFrames(ids, window)
	}
}

// countDroppedFrames sums the gaps between the ids of consecutive frames of the window.
// An id that decreases is a restart of the camera's counter.
func (l *framesLayout) countDroppedFrames(ids *field, window Window) {
	const absent = math.MaxInt64
	readTime, readID := newIntReader(l.time), newIntReader(ids.column)
	previousID, firstMissingID := int64(absent), int64(0)
	var simultaneous []int64 // frames of one time are in arrival order, which across partitions is arbitrary
	for row := 0; row < ids.rowCount; {
		timeNs := readTime(row)
		for simultaneous = simultaneous[:0]; row < ids.rowCount && readTime(row) == timeNs; row++ {
			if id := readID(row); id != absent && timeNs >= window.Start {
				simultaneous = append(simultaneous, id)
			}
		}
		slices.Sort(simultaneous)
		for _, id := range simultaneous {
			if previousID < id-1 {
				if l.droppedFrameCount == 0 {
					firstMissingID = previousID + 1
				}
				l.droppedFrameCount += id - 1 - previousID
			}
			previousID = id
		}
	}
	if l.droppedFrameCount > 0 {
		l.file.warn("%s: %d dropped frames: frame_id has gaps, the first at id %d", l.path, l.droppedFrameCount, firstMissingID)
	}
}

func (l *framesLayout) finalize(out *finalWrites) {
	l.finalizeFields()
	l.annotateLog(out)
}

func (l *framesLayout) counts() Counts {
	counts := l.table.counts()
	counts.DroppedFrames = l.droppedFrameCount
	return counts
}
