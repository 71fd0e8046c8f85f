package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"nxwriter/internal/kafka"
)

const (
	limitFetchBytes  = 4 << 20
	limitBufferBytes = 8 << 20
	limitBufferCount = 8
	directIOBlock    = 4096
	fetchVersion     = 11 // the last whose header has no tagged fields

	// Offsets in the header of a record batch.
	batchLengthEnd       = 12
	batchCRCOffset       = 17
	batchAttributeOffset = 21
	batchLastDeltaOffset = 23
)

// measureLimit measures what the socket and the disk allow: a bare connection that verifies the checksums
// of a backlog's record batches and writes them, unparsed, with direct I/O. Like the writers it is a process.
func (b *bench) measureLimit(q *backlog) candidate {
	return func() (c cost, err error) {
		path := filepath.Join(*outputParent, uniqueName("limit"))
		defer os.Remove(path)
		if err := b.touchMemory(); err != nil {
			return c, err
		}
		args := append([]string{"--limit-file", path, "--limit-bytes", strconv.FormatInt(q.bytes, 10)}, q.topics...)
		command := exec.CommandContext(b.ctx, "/proc/self/exe", args...)
		command.Stderr = os.Stderr
		output, err := command.Output()
		if err == nil {
			err = json.Unmarshal(output, &c)
		}
		if err == nil && q.codec == uncompressed && c.Bytes < q.bytes {
			err = fmt.Errorf("the limit copied %d of %d bytes", c.Bytes, q.bytes)
		}
		return c, err
	}
}

// runLimit is the process that limit starts. It prints its cost.
func runLimit(ctx context.Context, cluster kafka.Config, path string, expectedBytes int64, topics []string) error {
	client, err := cluster.Client()
	if err != nil {
		return err
	}
	endOffsets, err := kadm.NewClient(client).ListEndOffsets(ctx, topics...)
	if err != nil {
		return err
	}
	copier := &batchCopier{address: cluster.Brokers[0], buffers: make(chan []byte, limitBufferCount)}
	for range limitBufferCount {
		buffer, err := syscall.Mmap(-1, 0, limitBufferBytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
		if err != nil {
			return err
		}
		copier.buffers <- buffer
	}
	c, err := measure(os.Getpid(), func() (err error) {
		if copier.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|syscall.O_DIRECT, 0o600); err != nil {
			return err
		}
		// ext4 serialises direct writes that extend the file.
		if err := syscall.Fallocate(int(copier.file.Fd()), 0, 0, expectedBytes); err != nil {
			return err
		}
		endOffsets.Each(func(end kadm.ListedOffset) {
			copier.tasks.Go(func() error { return copier.copyPartition(end) })
		})
		return errors.Join(copier.tasks.Wait(), copier.file.Sync(), copier.file.Close())
	})
	c.Bytes = copier.fileBytes.Load()
	return errors.Join(err, json.MarshalWrite(os.Stdout, c))
}

// batchCopier reads each partition on a connection of its own, while earlier responses are being written.
type batchCopier struct {
	address   string
	file      *os.File
	fileBytes atomic.Int64
	buffers   chan []byte // page-aligned and free
	tasks     errgroup.Group
}

func (c *batchCopier) copyPartition(end kadm.ListedOffset) error {
	connection, err := net.Dial("tcp", c.address)
	if err != nil {
		return err
	}
	defer connection.Close()
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.Partition, partition.PartitionMaxBytes = end.Partition, limitFetchBytes
	for partition.FetchOffset < end.Offset {
		buffer := <-c.buffers
		batches, responseBytes, err := fetchBatches(connection, end.Topic, partition, buffer)
		batchBytes := 0
		if err == nil {
			partition.FetchOffset, batchBytes, batches, err = verifyBatches(batches)
		}
		if err != nil {
			c.buffers <- buffer
			return fmt.Errorf("topic %q partition %d: %w", end.Topic, end.Partition, err)
		}
		// The broker fills a response with part of a batch, which would be transferred twice.
		partition.PartitionMaxBytes = int32(max(1, limitFetchBytes/batchBytes)*batchBytes + batchBytes/64)
		size := (responseBytes - len(batches) + directIOBlock - 1) &^ (directIOBlock - 1)
		c.tasks.Go(func() error {
			_, err := c.file.WriteAt(buffer[:size], c.fileBytes.Add(int64(size))-int64(size))
			c.buffers <- buffer
			return err
		})
	}
	return nil
}

// fetchBatches reads one response into buffer, and returns the record batches within it.
func fetchBatches(connection net.Conn, topic string, partition kmsg.FetchRequestTopicPartition, buffer []byte) (batches []byte, responseBytes int, err error) {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.ReplicaID, request.SessionEpoch = fetchVersion, -1, -1
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	var header [8]byte // the size, then the correlation id
	if _, err = connection.Write(kmsg.NewRequestFormatter().AppendRequest(nil, request, 0)); err == nil {
		_, err = io.ReadFull(connection, header[:])
	}
	if err != nil {
		return nil, 0, err
	}
	responseBytes = int(binary.BigEndian.Uint32(header[:])) - 4
	response := kmsg.FetchResponse{Version: fetchVersion}
	if _, err = io.ReadFull(connection, buffer[:responseBytes]); err == nil {
		err = response.UnsafeReadFrom(buffer[:responseBytes])
	}
	if err = cmp.Or(err, kerr.ErrorForCode(response.ErrorCode)); err != nil {
		return nil, 0, err
	}
	responsePartition := response.Topics[0].Partitions[0]
	return responsePartition.RecordBatches, responseBytes, kerr.ErrorForCode(responsePartition.ErrorCode)
}

// verifyBatches checks each whole batch. It returns the offset after them, the largest one's size, and the remainder.
func verifyBatches(data []byte) (nextOffset int64, largestBytes int, remainder []byte, err error) {
	for len(data) >= batchLengthEnd {
		size := batchLengthEnd + int(binary.BigEndian.Uint32(data[batchLengthEnd-4:]))
		if size > len(data) {
			break
		}
		firstOffset := int64(binary.BigEndian.Uint64(data))
		if crc32.Checksum(data[batchAttributeOffset:size], castagnoli) != binary.BigEndian.Uint32(data[batchCRCOffset:]) {
			return 0, 0, nil, fmt.Errorf("the batch at offset %d has a wrong checksum", firstOffset)
		}
		nextOffset = firstOffset + int64(binary.BigEndian.Uint32(data[batchLastDeltaOffset:])) + 1
		largestBytes, data = max(largestBytes, size), data[size:]
	}
	if largestBytes == 0 {
		err = errors.New("the response has no whole batch")
	}
	return nextOffset, largestBytes, data, err
}
