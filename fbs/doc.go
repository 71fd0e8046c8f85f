// Package fbs holds the FlatBuffers definitions of the messages, and in a
// subpackage for each the Go that flatc generates from it. Slots, types and
// defaults are those of ESS's streaming data types; names are not encoded.
//
// The generated code serves to build messages. Its accessors check no bounds:
// read what comes from Kafka with package flat.
//
// To regenerate, install flatc 2.0.8 and run
//
//	go generate ./fbs
package fbs

//go:generate sh -c "for f in *.fbs; do flatc --go --gen-onefile --go-namespace ${DOLLAR}{f%.fbs} -o ${DOLLAR}{f%.fbs} ${DOLLAR}f || exit; done; gofmt -w ."
