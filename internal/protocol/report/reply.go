package report

// Reply is an Answer with the fields that ESS's protocol adds. Job records store it until Kafka has acknowledged it.
type Reply struct {
	Answer
	ESSTopic string `json:"ess_topic,omitzero"` // the topic for the answ, if the command was a pl72 or 6s4t
	StopNs   int64  `json:"stop_time,omitzero"` // the stop time in the command
}
