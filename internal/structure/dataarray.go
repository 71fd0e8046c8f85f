package structure

import (
	"cmp"
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

// readDataArray reads the variables, constants and group attributes of a da00 stream.
func (p *parser) readDataArray(n *streamNode, config *node) {
	for _, item := range p.readList(config.Get("attributes")) {
		if name, value, ok := p.readData(item); ok {
			n.attributes.set(name, value)
		}
	}
	axesOf := map[string][]string{}
	for _, item := range p.readList(config.Get("variables")) {
		if column, axes, ok := p.readVariable(item, true); ok {
			n.variables, axesOf[column.Name] = append(n.variables, column), axes
		}
	}
	for _, item := range p.readList(config.Get("constants")) {
		column, axes, ok := p.readVariable(item, false)
		if !ok {
			continue
		}
		axesOf[column.Name] = axes
		if item.Get("data") == nil {
			n.constants = append(n.constants, column)
		} else if _, value, ok := p.readData(item); ok && (!column.Shaped || p.reshape(item.Get("shape"), &value, column.Shape)) {
			n.datasets = append(n.datasets, &Dataset{Name: column.Name, Value: value, Attributes: column.Attributes})
			n.fixedConstants = append(n.fixedConstants, column)
		}
	}
	n.describeSignal(axesOf)
}

// describeSignal completes the group's attributes signal and axes. Axes that
// the structure does not declare come from the messages.
func (n *streamNode) describeSignal(axesOf map[string][]string) {
	if len(n.variables) > 0 {
		n.attributes.setIfAbsent("signal", ndarray.String(n.variables[0].Name))
	}
	signal := n.attributes.get("signal").Text
	if len(signal) != 1 {
		return
	}
	axes := axesOf[signal[0]]
	if n.attributes.has("axes") {
		axes = n.attributes.get("axes").Text
	}
	if len(axes) == 0 {
		return
	}
	if slices.ContainsFunc(n.variables, func(c schemas.Column) bool { return c.Name == signal[0] }) {
		axes = prependTimeAxis(axes)
	}
	n.attributes.set("axes", ndarray.Array{Type: ndarray.Text, Shape: []int{len(axes)}, Text: axes})
}

// prependTimeAxis returns the axes of a dataset that has a row per message.
func prependTimeAxis(axes []string) []string { return slices.Concat([]string{"time"}, axes) }

// readVariable reads the description of a variable, which has a row per message, or of a constant.
func (p *parser) readVariable(item *node, hasRows bool) (column schemas.Column, axes []string, ok bool) {
	if !p.checkKind(item, jsondoc.Object) {
		return column, nil, false
	}
	p.checkKeys(item, variableKeys)
	column = schemas.Column{Name: p.readName(p.requireKey(item, "name")), Fallback: ndarray.Float64, Shape: p.readShape(item.Get("shape"))}
	column.Shaped = column.Shape != nil
	if hasRows || item.Get("data") == nil {
		column.Type = p.readStreamType(item.Get("data_type"))
		p.inferColumnFromData(item, &column)
		if slices.Contains(column.Shape, 0) { // an empty shape holds no data, so the messages define it
			column.Shape, column.Shaped = nil, false
		}
		p.reserveBytes(item, column.Type.Size(), column.Shape...)
	}

	var attributes attributeSet
	p.readDescription(&attributes, "units", item.Get("unit"))
	p.readDescription(&attributes, "long_name", item.Get("label"))
	p.readDescription(&attributes, "source", item.Get("source"))
	axes = p.readTextList(item.Get("axes"))
	if all := axes; item.Get("axes") != nil {
		if hasRows {
			all = prependTimeAxis(axes)
		}
		attributes.setFixed("axes", strings.Join(all, ":"), 0)
	}
	column.Attributes = attributes.list
	return column, axes, column.Name != ""
}

// inferColumnFromData takes a variable's missing type or shape from its "data".
func (p *parser) inferColumnFromData(item *node, column *schemas.Column) {
	if item.Get("data") == nil || column.Name == "" {
		return
	}
	if sample, ok := p.readDataValue(item.Get("data"), ndarray.Unknown); ok && sample.Type != ndarray.Text {
		column.Type = cmp.Or(column.Type, sample.Type)
		if !column.Shaped {
			column.Shape, column.Shaped = sample.Shape, true
		}
	}
}

// readDescription sets an attribute from text, a number of bytes to reserve, or an object with "value" and "size".
func (p *parser) readDescription(attributes *attributeSet, name string, v *node) {
	value, size := v, v.Get("size")
	switch v.Kind() {
	case jsondoc.Number:
		value, size = nil, v
	case jsondoc.Object:
		value = v.Get("value")
	}
	if reservedBytes := p.readCount(size); reservedBytes > maxDescriptionBytes {
		p.reportLimit(size, "more than the limit of %d bytes to reserve", maxDescriptionBytes)
	} else if p.addGeneratedBytes(size, reservedBytes) {
		attributes.setFixed(name, p.readText(value), reservedBytes)
	}
}

// readData reads an object with "name", "data" and optionally "data_type", or with the
// keys that an ordinary attribute has for these.
func (p *parser) readData(item *node) (name string, value ndarray.Array, ok bool) {
	if !p.checkKind(item, jsondoc.Object) {
		return "", value, false
	}
	name, data := p.readLabel(p.requireKey(item, "name")), p.requireKey(item, "data", "value", "values")
	declaredType, ok := p.readDType(item.Get("data_type", "dtype", "type"))
	if name == "" || data == nil || !ok {
		return "", value, false
	}
	value, ok = p.readDataValue(data, declaredType)
	return name, value, ok
}

// readDataValue reads a static value that may also be given as evenly spaced.
func (p *parser) readDataValue(v *node, declaredType ndarray.Type) (_ ndarray.Array, ok bool) {
	if v.Kind() == jsondoc.Object {
		if v = p.expandLinearRange(v); v == nil {
			return ndarray.Array{}, false
		}
	}
	return p.readArray(v, declaredType)
}
