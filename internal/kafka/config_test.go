package kafka_test

import (
	"strings"
	"testing"

	"nxwriter/internal/kafka"
)

func TestTuningPropertiesGetOneWarning(t *testing.T) {
	_, warnings, err := kafka.NewConfig([]string{"localhost"}, properties{"fetch.message.max.bytes": "1", "acks": "all"})
	if err != nil || len(warnings) != 1 || !strings.HasSuffix(warnings[0], ": acks, fetch.message.max.bytes") {
		t.Errorf("got %q, %v", warnings, err)
	}
}

func TestBrokerAddresses(t *testing.T) {
	for address, expectedError := range map[string]string{
		"localhost":                   "",
		"[::1]:9092":                  "",
		"localhost:92092":             "expected a port",
		"//localhost:9092/topic":      "with no topic",
		"plaintext://localhost:9092/": "",
		"SASL_SSL://localhost:9092":   "does not match security.protocol PLAINTEXT",
		"SSL://me:pw@localhost":       "does not match",
		"me:pw@localhost:9092":        "holds credentials",
	} {
		_, _, err := kafka.NewConfig([]string{address}, nil)
		assertError(t, address, err, expectedError)
	}
}
