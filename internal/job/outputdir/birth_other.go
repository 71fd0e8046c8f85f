//go:build !linux

package outputdir

func birthTime(string) int64 { return 0 }
