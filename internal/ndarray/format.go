package ndarray

import (
	"fmt"
	"strings"
)

// ShapeSuffix formats a shape for display after a type's name: [48×64], or "" for a scalar.
func ShapeSuffix(shape []int) string {
	if len(shape) == 0 {
		return ""
	}
	return strings.ReplaceAll(fmt.Sprint(shape), " ", "×")
}
