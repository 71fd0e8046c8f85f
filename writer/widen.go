package writer

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"nxwriter/internal/hdf5"
	"nxwriter/internal/ndarray"
	"nxwriter/schemas"
	"nxwriter/writer/codec"
)

// This file changes a field's type and shape so that it holds every value exactly.

const (
	maxRowBytes = 256 << 20
	// maxPaddingBytes limits the padding that one message can add to the earlier rows.
	maxPaddingBytes = 4 << 30
	// maxNumberWidth is the length of the longest number as text.
	maxNumberWidth = 32

	// A field of rows over minSparseRowBytes is compressed once it is over
	// minSparseBytes and over minSparseRatio times the size of its values.
	minSparseRowBytes = 256
	minSparseBytes    = 2 << 20
	minSparseRatio    = 8
)

// adapt changes the field, if necessary, so that it holds the rows from first up to end exactly.
func (f *field) adapt(inputField *schemas.Field, first, end int) error {
	if !f.hasLayout() {
		if err := f.chooseFirstForm(inputField); err != nil {
			return err
		}
	}
	if f.isTypeGuessed && ndarray.Count(inputField.Shape) > 0 {
		if err := f.retype(elementOf(inputField)); err != nil {
			return err
		}
	}
	if inputField.Type == ndarray.Text && f.Type != ndarray.Text {
		return f.adaptToText(inputField, first, end)
	}
	data := inputField.Data[first*inputField.RowSize() : end*inputField.RowSize()]
	if f.Type == ndarray.Text && f.declared.Type == ndarray.Unknown && containsNumber(inputField, data) {
		if err := f.adaptToNumbers(inputField.Shape); err != nil {
			return err
		}
	}
	element, needsResidual := f.chooseElement(inputField, data)
	rowShape := f.chooseRowShape(inputField.Shape)
	isReshaped := !slices.Equal(rowShape, f.RowShape)
	needsRewrite := element != f.Element || isReshaped
	if needsRewrite {
		if err := f.checkSize(element, rowShape); err != nil {
			return err
		}
	}
	if isReshaped && f.rowCount > 0 || !sameShape(inputField.Shape, rowShape) {
		f.addLengthColumns(len(rowShape))
	}
	if needsRewrite {
		f.warnOfConversion(element, rowShape)
		f.rewrite(element, rowShape, needsResidual)
	} else if needsResidual {
		f.addResidualColumn()
	}
	return nil
}

func (f *field) warnOfConversion(element hdf5.Element, rowShape []int) {
	if element.Type != f.Type {
		f.file.warn("%s: widened from %v to %v to store a value exactly", f.path, f.Type, element.Type)
	}
	if !slices.Equal(rowShape, f.RowShape) {
		f.file.warn("%s: widened to larger rows, of rank %d, to store a value", f.path, len(rowShape))
	}
}

// chooseFirstForm takes from the first message what the structure leaves open.
func (f *field) chooseFirstForm(inputField *schemas.Field) error {
	element, rowShape := hdf5.Element{Type: f.declared.Type, Width: f.declared.Width}, f.declared.Shape
	if element.Type == ndarray.Unknown {
		element, f.isTypeGuessed = elementOf(inputField), ndarray.Count(inputField.Shape) == 0
	}
	if !f.declared.Shaped {
		rowShape = inputField.Shape
	}
	if err := f.checkSize(element, rowShape); err != nil {
		return err
	}
	f.isSparse = f.isMostlyPadding(f.table.fieldRowCount, element.Size()*ndarray.Count(rowShape))
	f.setLayout(f.chooseForm(element, rowShape))
	return nil
}

// retype changes the type of a field whose rows have no elements.
func (f *field) retype(element hdf5.Element) error {
	if err := f.checkSize(element, f.RowShape); err != nil {
		return err
	}
	if f.isTypeGuessed = false; element.Type != f.Type {
		f.replace(f.chooseForm(element, f.RowShape))(func(_ []byte, rowCount int) { f.fill(rowCount, []byte{0}) })
	}
	return nil
}

// adaptToText adds a text field to a numeric one. Integers become floats, so that rows with text can be NaN.
func (f *field) adaptToText(inputField *schemas.Field, first, end int) error {
	if element := (hdf5.Element{Type: ndarray.Float64}); !f.Type.IsFloat() {
		if err := f.checkSize(element, f.RowShape); err != nil {
			return err
		}
		f.rewrite(element, f.RowShape, !f.fitsIn(ndarray.Float64))
	}
	if f.textField == nil {
		f.addTextField()
	}
	return f.textField.adapt(inputField, first, end)
}

func (f *field) addTextField() {
	f.textField = f.table.newField(f.name, schemas.Column{Name: f.extraColumnName("text")}, f.isMetadata)
	f.file.warn("%s: text came among the numbers, and is in %s", f.path, f.textField.path)
}

// containsNumber reports whether data, of the given field, has a number that does not stand for an absent element.
func containsNumber(inputField *schemas.Field, data []byte) bool {
	if inputField.Type == ndarray.Text || !inputField.Gaps {
		return inputField.Type != ndarray.Text && len(data) > 0
	}
	missing := ndarray.Scalar(inputField.Type, ndarray.Missing(inputField.Type)).Data
	return bytes.Count(data, missing)*len(missing) < len(data)
}

// adaptToNumbers makes a field that began with text numeric, as if the numbers had come first.
func (f *field) adaptToNumbers(rowShape []int) error {
	element := hdf5.Element{Type: ndarray.Float64}
	if f.lengths != nil {
		rowShape = f.RowShape // which the lengths describe
	}
	if err := f.checkSize(element, rowShape); err != nil {
		return err
	}
	f.addTextField()
	f.textField.setLayout(f.textField.chooseForm(f.Element, f.RowShape))
	f.replace(f.chooseForm(element, rowShape))(func(text []byte, rowCount int) {
		f.textField.append(text, rowCount)
		f.fill(rowCount, ndarray.Scalar(element.Type, ndarray.Missing(element.Type)).Data)
	})
	return nil
}

func (f *field) checkSize(element hdf5.Element, rowShape []int) error {
	rowBytes := float64(max(element.Size(), 1))
	for _, length := range rowShape {
		rowBytes *= float64(max(length, 1))
	}
	rowCount, storedBytes := float64(max(f.rowCount, f.table.rowCount())), float64(f.rowCount)*float64(f.rowBytes)
	if f.isSparse {
		storedBytes = float64(f.payloadBytes)
	}
	if rowBytes > maxRowBytes || rowCount*rowBytes > max(maxPaddingBytes, 16*storedBytes) {
		return fmt.Errorf("%s: %.0f rows would have to be widened to %.0f bytes each", f.path, rowCount+1, rowBytes)
	}
	return nil
}

// chooseRowShape returns a row shape that can hold the given one. Vectors that keep
// growing get spare capacity, because rewriting them each time would take quadratic time.
func (f *field) chooseRowShape(inputShape []int) []int {
	fits := len(inputShape) <= len(f.RowShape) || len(f.RowShape) == 0 && ndarray.Count(inputShape) == 1
	for axis := range inputShape {
		fits = fits && lengthFromEnd(inputShape, axis) <= lengthFromEnd(f.usedRowShape(), axis)
	}
	if fits {
		return f.RowShape
	}
	usedShape := make([]int, max(len(inputShape), len(f.RowShape)))
	rowShape := slices.Clone(usedShape)
	for axis := range rowShape {
		i, requiredSize, capacity := len(rowShape)-1-axis, lengthFromEnd(inputShape, axis), lengthFromEnd(f.RowShape, axis)
		usedShape[i], rowShape[i] = max(requiredSize, lengthFromEnd(f.usedRowShape(), axis)), max(requiredSize, capacity)
		if requiredSize > capacity && f.lengths != nil && len(rowShape) == 1 {
			rowShape[i] = max(requiredSize, min(2*capacity, maxRowBytes/8))
		}
	}
	if f.checkSize(f.Element, rowShape) == nil {
		f.usedShape = usedShape
	}
	return rowShape
}

func (f *field) usedRowShape() []int {
	if f.usedShape != nil {
		return f.usedShape
	}
	return f.RowShape
}

// chooseElement returns an element type that holds the field's values and those in data.
func (f *field) chooseElement(inputField *schemas.Field, data []byte) (_ hdf5.Element, needsResidual bool) {
	if f.Type == ndarray.Text {
		width, neededWidth := f.Width, inputField.Width
		if inputField.Type != ndarray.Text {
			neededWidth = maxNumberWidth
		}
		for width < neededWidth {
			width *= 2
		}
		return hdf5.Element{Type: ndarray.Text, Width: width}, false
	}
	if f.residual != nil || holdsValues(f.Type, inputField.Type, data, f.declared.Type == ndarray.Float32) {
		return f.Element, false
	}
	if !inputField.Type.IsFloat() {
		for _, candidate := range []ndarray.Type{inputField.Type, ndarray.Int64, ndarray.Uint64} {
			if holdsValues(candidate, inputField.Type, data, false) && f.fitsIn(candidate) {
				return hdf5.Element{Type: candidate}, false
			}
		}
	}
	return hdf5.Element{Type: ndarray.Float64}, !holdsValues(ndarray.Float64, inputField.Type, data, false) || !f.fitsIn(ndarray.Float64)
}

// holdsValues reports whether the type stored holds each number in data exactly
// or, if it is float32 and allowsRounding, without overflow.
func holdsValues(storedType, inputType ndarray.Type, data []byte, allowsRounding bool) bool {
	if holdsType(storedType, inputType) {
		return true
	}
	var buffer [8]byte
	for ; len(data) > 0; data = data[inputType.Size():] {
		number := ndarray.Load(inputType, data)
		_, isExact := number.Append(buffer[:0], storedType)
		if !isExact && (!allowsRounding || storedType != ndarray.Float32 || math.Abs(number.Float64()) > math.MaxFloat32) {
			return false
		}
	}
	return true
}

// fitsIn reports whether a type holds all stored values. It reads them only if the types do not tell.
func (f *field) fitsIn(candidate ndarray.Type) bool {
	fits := true
	if !holdsType(candidate, f.Type) {
		f.scan(func(_ int, data []byte) bool {
			fits = holdsValues(candidate, f.Type, data, false)
			return fits
		})
	}
	return fits
}

// addLengthColumns adds those that are missing for rows of a rank, with the lengths of the rows so far.
func (f *field) addLengthColumns(rank int) {
	for axis := len(f.lengths); axis < rank; axis++ {
		name := f.extraColumnName("length")
		if axis > 0 {
			name = fmt.Sprintf("%s_%d", name, axis+1)
		}
		c := f.table.addIntegerColumn(name, ndarray.Int64, smallChunkBytes)
		c.fill(f.rowCount, encodeInt64(lengthFromEnd(f.RowShape, axis)))
		f.lengths = append(f.lengths, c)
		f.file.warn("%s: rows differ in shape, and are padded with zeros; %s has their lengths", f.path, c.path)
	}
}

func (f *field) residualForm() hdf5.DatasetLayout {
	if f.isSparse {
		return newChunkedLayout(hdf5.Element{Type: ndarray.Int16}, f.RowShape, largeChunkBytes, codec.Deflate)
	}
	return newChunkedLayout(hdf5.Element{Type: ndarray.Int16}, f.RowShape, smallChunkBytes, nil)
}

func (f *field) addResidualColumn() {
	f.residual = f.table.addColumn(f.extraColumnName("residual"))
	f.residual.setLayout(f.residualForm())
	f.residual.fill(f.rowCount, []byte{0})
	f.file.warn("%s: no type holds all its values; add %s to get the large integers exactly", f.path, f.residual.path)
}

func (f *field) isMostlyPadding(rowCount, rowBytes int) bool {
	return rowBytes > minSparseRowBytes && rowCount*rowBytes > max(minSparseBytes, minSparseRatio*(f.payloadBytes+rowBytes))
}

// compressIfSparse rewrites the field with compression if rowCount rows of it would be mostly padding.
func (f *field) compressIfSparse(rowCount int) {
	if !f.isSparse && f.codec == nil && f.isMostlyPadding(rowCount, f.rowBytes) {
		f.isSparse = true
		f.rewrite(f.Element, f.RowShape, false)
	}
}

// rewrite replaces the field's dataset by one of another type or row shape, with the same values.
func (f *field) rewrite(element hdf5.Element, rowShape []int, needsResidual bool) {
	old := schemas.Field{Type: f.Type, Width: f.Width, Shape: f.RowShape, Gaps: f.hasGaps}
	f.isSparse = f.isSparse || f.isMostlyPadding(f.rowCount, element.Size()*ndarray.Count(rowShape))
	replay := f.replace(f.chooseForm(element, rowShape))
	if needsResidual {
		f.addResidualColumn()
	} else if f.residual != nil {
		f.residual.replace(f.residualForm())(func(data []byte, rowCount int) {
			size := f.residual.Size()
			f.residual.append(reshape(nil, data, rowCount, old.Shape, size, f.RowShape, size, appendUnchanged), rowCount)
		})
	}
	var converted []byte
	replay(func(data []byte, rowCount int) {
		converted = f.convertRows(converted[:0], &old, data, rowCount)
		f.append(converted, rowCount)
		if needsResidual {
			f.residual.append(f.computeResiduals(&old, data, rowCount), rowCount)
		}
	})
}

// shrinkToFit removes the spare capacity of the rows.
func (f *field) shrinkToFit() {
	if f.usedShape != nil && !slices.Equal(f.usedShape, f.RowShape) {
		f.rewrite(f.Element, f.usedShape, false)
	}
}
