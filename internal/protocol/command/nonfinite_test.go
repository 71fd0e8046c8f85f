package command_test

import (
	"strings"
	"testing"
	"time"

	"nxwriter/internal/protocol/command"
)

func TestNonFiniteNumbersAreAllowedOnlyInTheStructure(t *testing.T) {
	const structure = `{"attributes":{"limits":[NaN,-Infinity]}}`
	const start = `{"cmd":"start","job_id":"j","file_name":"f.nxs","nexus_structure":` + structure
	if c, err := command.Decode([]byte(start+`}`), time.Now()); err != nil || string(c.Structure) != structure {
		t.Errorf("got %q, %v", c.Structure, err)
	}
	for key, value := range map[string]string{"start_time": "NaN", "stop_time": "Infinity", "metadata": `{"a":[NaN]}`} {
		_, err := command.Decode([]byte(start+`,"`+key+`":`+value+`}`), time.Now())
		if err == nil || !strings.Contains(err.Error(), key+": NaN and Infinity") {
			t.Errorf("%s: got %v", key, err)
		}
	}
}
