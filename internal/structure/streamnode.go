package structure

import (
	"slices"
	"strings"

	"nxwriter/internal/ndarray"
	"nxwriter/internal/structure/jsondoc"
	"nxwriter/schemas"
)

const autoModule = "auto"

// staticModules are the modules that do not read from Kafka.
var staticModules = []string{"dataset", "link", "mdat", "resample"}

// streamNode is a stream as its node declares it.
type streamNode struct {
	streamConfig
	at         *node
	stream     *Stream
	schema     *schemas.Schema // nil for "auto"
	attributes attributeSet    // for its group
	datasets   []*Dataset      // constants and bin edges
}

// mayHaveLayout reports whether the stream has the layout, or is "auto".
func (n *streamNode) mayHaveLayout(layout schemas.Layout) bool {
	return n.schema == nil || n.schema.Layout == layout
}

// readStreams returns the valid streams among a group's stream nodes.
func (p *parser) readStreams(s *scope, nodes []*node) (streams []*streamNode) {
	for _, at := range nodes {
		if p.streamCount++; p.streamCount > maxStreams {
			p.reportLimit(at, "more than the limit of %d streams", maxStreams)
			break
		}
		if n := p.readStream(s, at); n != nil {
			n.stream = n.resolve(n.schema)
			streams = append(streams, n)
		}
	}
	return streams
}

// readStream returns nil for a node that names no usable module, topic and source.
func (p *parser) readStream(s *scope, at *node) *streamNode {
	config, module := at.Get("config"), at.Get("module")
	if isLegacyNode(at) {
		p.checkKeys(at, legacyStreamKeys)
		if config = p.requireKey(at, "stream"); !p.checkKind(config, jsondoc.Object) {
			return nil
		}
		if module = p.requireKey(config, "writer_module", "module"); !p.checkKind(module, jsondoc.Text) {
			return nil
		}
	}
	schema, known := schemas.ByName(module.Text())
	if !known && module.Text() != autoModule {
		p.report(Fatal, module, "unknown module %s; expected one of %s", quote(module.Text()), listModuleNames())
		return nil
	}
	p.checkKeys(config, streamKeys)
	n := &streamNode{at: at, schema: schema}
	n.base.Topic, n.base.Source = p.readTopic(p.requireKey(config, "topic")), p.readLabel(p.requireKey(config, "source"))
	if n.base.Topic == "" || n.base.Source == "" {
		return nil
	}

	p.readNodeAttributes(s, n, config)
	p.readValueSettings(n, config)
	p.readStorageSettings(n, config)
	p.readFrameEncoding(n, config)
	p.readLastValue(n, config)
	n.base.Required, n.base.MaxSilence = p.readBool(config.Get("required"), false), p.readDuration(config.Get("max_silence"))
	if n.mayHaveLayout(schemas.DataArray) {
		p.readDataArray(n, config)
	}
	if n.mayHaveLayout(schemas.Histogram) {
		p.readHistogram(n, config)
	}
	if schema != nil {
		n.attributes.setIfAbsent("NX_class", ndarray.String(schema.Class))
		n.attributes.setIfAbsent("writer_module", ndarray.String(module.Text()))
	}
	n.attributes.setIfAbsent("topic", ndarray.String(n.base.Topic))
	n.attributes.setIfAbsent("source", ndarray.String(n.base.Source))
	if p.limitExceeded {
		return nil
	}
	return n
}

func listModuleNames() string {
	names := append(slices.Clone(staticModules), autoModule)
	for _, schema := range schemas.All {
		names = append(names, schema.Name)
	}
	return strings.Join(names, ", ")
}

// readNodeAttributes finds the units of the value, and keeps the node's other attributes for the group.
func (p *parser) readNodeAttributes(s *scope, n *streamNode, config *node) {
	var nodeAttributes attributeSet
	attributeReader{parser: p, destination: &nodeAttributes, base: s.referenceBase(), legacy: isLegacyNode(n.at)}.read(n.at.Get("attributes"))
	for _, attribute := range nodeAttributes.list {
		isUnits := attribute.Name == "units" && len(attribute.Value.Text) == 1
		if isUnits {
			n.units = attribute.Value.Text[0]
		}
		if !isUnits || isLegacyNode(n.at) {
			n.attributes.set(attribute.Name, attribute.Value)
		}
	}
	for _, key := range []string{"units", "unit", "value_units"} {
		if units := p.readText(config.Get(key)); units != "" {
			n.units = units
		}
	}
}

func (p *parser) readValueSettings(n *streamNode, config *node) {
	n.dtype = p.readStreamType(config.Get("type", "dtype", "data_type"))
	n.noStatistics = !p.readBool(config.Get("meta_data"), true)
	n.optionalColumns = p.readBool(config.Get("adc_pulse_debug"), false)
	n.noAlarms = !p.readBool(config.Get("enable_alarm_info"), true)
	n.noConnection = !p.readBool(config.Get("enable_epics_con_info"), true)
	n.base.TimeColumn = p.readText(config.Get("time_column"))
	if latest := config.Get("store_latest_into"); latest != nil {
		p.report(Warning, latest, "this dataset is not written; the latest value is the last row of the log")
	}

	size := config.Get("array_size")
	if size == nil {
		return
	}
	if p.warnAboutPlaceholder(size, string(size.Raw), ", so the first message decides the shape") {
		n.shapeFromData = true
		return
	}
	shape := p.readShape(size)
	n.shapeFromData = shape == nil
	if len(shape) > 0 && !slices.Contains(shape, 0) { // in legacy structures 0 means a scalar
		n.arraySize = shape
		p.reserveBytes(size, n.dtype.Size(), shape...)
	}
}

// readStreamType reads the type of a stream's column. It returns
// ndarray.Unknown for text, because only a message shows whether it holds strings or characters.
func (p *parser) readStreamType(v *node) ndarray.Type {
	if t, _ := p.readDType(v); t != ndarray.Text {
		return t
	}
	return ndarray.Unknown
}

func (p *parser) readStorageSettings(n *streamNode, config *node) {
	chunkSize := config.Get("chunk_size")
	if chunk := p.readShape(chunkSize); len(chunk) > 0 {
		n.base.Chunk = saturatingProduct(1, chunk...)
		p.reserveBytes(chunkSize, max(n.dtype.Size(), ndarray.Int32.Size()), n.base.Chunk)
	}
	n.base.CueInterval = int64(p.readCount(config.Get("cue_interval")))

	switch compression := config.Get("compression"); {
	case compression.Kind() != jsondoc.Boolean:
		n.base.Compression = Compression(p.readChoice(compression, string(Uncompressed), string(Deflate), string(BSLZ4), string(Zstd)))
	case p.readBool(compression, false):
		n.base.Compression = Deflate
	default:
		n.base.Compression = Uncompressed
	}
}

func (p *parser) readFrameEncoding(n *streamNode, config *node) {
	value := config.Get("frame_encoding")
	switch encoding := Compression(p.readChoice(value, string(BSLZ4))); {
	case encoding == "":
	case n.schema == nil || !n.schema.Frames:
		p.report(Fault, value, "applies only to the modules ad00 and ADAr")
	case n.dtype == ndarray.Unknown || n.arraySize == nil:
		p.report(Fault, value, `requires a numeric "dtype" and "array_size", which describe the decompressed frame`)
	default:
		if n.base.Compression != ServiceDefault && n.base.Compression != encoding {
			p.report(Warning, config.Get("compression"), "is ignored, because frames with frame_encoding %s are stored as they arrive", encoding)
		}
		n.base.FrameEncoding, n.base.Compression = encoding, encoding
	}
}

func (p *parser) readLastValue(n *streamNode, config *node) {
	nameValue := config.Get("last_value_topic")
	way := LastValue(p.readChoice(config.Get("last_value"), string(Search), string(Compacted), string(None)))
	switch topic := p.readTopic(nameValue); {
	case topic != "" && (way == Compacted || way == ByDefault):
		n.base.LastValue, n.base.LastValueTopic = Compacted, topic
	case way == Compacted:
		p.requireKey(config, "last_value_topic")
		n.base.LastValue = Search
	default:
		n.base.LastValue = way
	}
}
