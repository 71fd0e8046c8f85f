package report

// Condition says whether a stream needs an operator's attention.
type Condition string

// The conditions of a stream. docs/monitoring.md defines them.
const (
	ConditionRejecting    Condition = "rejecting"
	ConditionStalled      Condition = "stalled"
	ConditionAlarm        Condition = "alarm"
	ConditionDisconnected Condition = "disconnected"
	ConditionMisdated     Condition = "misdated"
	ConditionSilent       Condition = "silent"
	ConditionUnknown      Condition = "unknown"
	ConditionOK           Condition = "ok"
)

// Conditions lists them all, the most urgent first.
var Conditions = []Condition{
	ConditionRejecting, ConditionStalled, ConditionAlarm, ConditionDisconnected, ConditionMisdated, ConditionSilent, ConditionUnknown, ConditionOK,
}

// StreamConditions returns the condition of each of j.Streams.
func (j *Job) StreamConditions() []Condition {
	isUnreachable := map[string]bool{}
	for _, topic := range j.Topics {
		isUnreachable[topic.Name] = topic.KafkaError != ""
	}
	deviceConditions := map[string]Condition{} // by path, as alarms and connection states share their log's
	for i := range j.Streams {
		if condition := j.Streams[i].getDeviceCondition(); condition != "" {
			deviceConditions[j.Streams[i].Path] = condition
		}
	}
	isDataDue := j.State != StateStarting && j.State != StateWaiting
	conditions := make([]Condition, len(j.Streams))
	for i := range j.Streams {
		switch s := &j.Streams[i]; {
		case s.Rejected > 0:
			conditions[i] = ConditionRejecting
		case isUnreachable[s.Topic]:
			conditions[i] = ConditionUnknown
		case s.Stalled:
			conditions[i] = ConditionStalled
		case deviceConditions[s.Path] != "" && (!s.Companion || s.getDeviceCondition() != ""):
			conditions[i] = deviceConditions[s.Path]
		case s.Misdated > 0:
			conditions[i] = ConditionMisdated
		// A healthy device publishes no alarm or connection state.
		case isDataDue && s.Messages == 0 && s.Written == 0 && !s.Companion:
			conditions[i] = ConditionSilent
		default:
			conditions[i] = ConditionOK
		}
	}
	return conditions
}

// getDeviceCondition interprets the latest al00 severity or ep01 status. It returns "" for a normal one.
func (s *Stream) getDeviceCondition() Condition {
	const noAlarm, unknownConnection, connected = "0", "0", "2"
	switch {
	case s.Latest == "":
	case s.Module == "al00" && s.Latest != noAlarm:
		return ConditionAlarm
	case s.Module == "ep01" && s.Latest != unknownConnection && s.Latest != connected:
		return ConditionDisconnected
	}
	return ""
}
