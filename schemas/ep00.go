package schemas

// EP00 is the predecessor of EP01, with the same fields and the first five of its states.
var EP00 = &Schema{
	Name: "ep00", Aliases: []string{"epics_con_status"}, ID: ep00.id, Source: ep00.source, Decode: ep00.decodeConnection,
	Layout: Log, Class: "NXlog", TimeName: EP01.TimeName, Columns: EP01.Columns,
	Chunk: logChunk, CueInterval: NoCues, LastValue: true,
}

var ep00 = header{id: idOf("ep00"), slot: 2, name: "source_name"}
