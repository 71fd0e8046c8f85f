package config

import (
	"fmt"
	"strconv"

	"github.com/spf13/pflag"
)

const (
	// minDataFileBytes keeps a mistaken unit from producing a file for each message.
	minDataFileBytes = 1 << 20
	maxShardCount    = 64
)

// ParseDataFileSize reads a max_data_file_size such as 2GiB or 4000000. 0 stands for no limit.
func ParseDataFileSize(text string) (int64, error) {
	var size byteSize
	if err := size.Set(text); err != nil {
		return 0, err
	} else if size > 0 && size < minDataFileBytes {
		return 0, fmt.Errorf("%d bytes is too small; expected at least 1MiB, or 0 for no limit", size)
	}
	return int64(size), nil
}

// DataFileFlags defines --max-data-file-size and --shards. Each sets its target only if it is given.
// defaultText describes what applies otherwise, unless it is empty.
func DataFileFlags(fs *pflag.FlagSet, maxBytes **int64, shardCount *int, defaultText string) {
	sizeDefault, shardsDefault := "one file", "1"
	if defaultText != "" {
		sizeDefault, shardsDefault = defaultText, defaultText
	}
	fs.Func("max-data-file-size", "write events and frames to data files of at most this `size`, beside the master file (default: "+sizeDefault+")", func(text string) error {
		size, err := ParseDataFileSize(text)
		*maxBytes = &size
		return err
	})
	fs.Func("shards", "`number` of writers that share a run's events and frames (default: "+shardsDefault+")", func(text string) (err error) {
		if *shardCount, err = strconv.Atoi(text); err != nil || *shardCount < 1 || *shardCount > maxShardCount {
			return fmt.Errorf("expected a number from 1 to %d", maxShardCount)
		}
		return nil
	})
}
