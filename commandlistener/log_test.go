package commandlistener

import (
	"maps"
	"slices"
	"testing"
	"time"

	"nxwriter/internal/job"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/kafka"
)

var testPartition = kafka.Partition{Topic: "commands"}

// appendRange appends commands at the offsets from first up to end.
func appendRange(log *commandLog, first, end int64, receivedAt time.Time) (requests []job.Request) {
	for offset := first; offset < end; offset++ {
		requests = append(requests, job.Request{Ref: jobstore.CommandRef{Topic: testPartition.Topic, Offset: offset}, ReceivedNs: receivedAt.UnixNano()})
	}
	log.appendRequests(requests, offsetMap{testPartition: end})
	return requests
}

func newRecordingSubscription(from int64, offsets *[]int64) *subscription {
	return &subscription{offsetMap{testPartition: from}, func(request job.Request) { *offsets = append(*offsets, request.Ref.Offset) }}
}

func TestSubscriptionGetsEachCommandOnceAcrossPruning(t *testing.T) {
	log := newCommandLog()
	log.addPartition(testPartition, 0)
	expiredRequests := appendRange(log, 0, 4, time.Now().Add(-2*logRetention))
	log.pruneRequests(func(request *job.Request) bool { return request.Ref.Offset == 3 })

	var offsets []int64
	subscription := newRecordingSubscription(1, &offsets)
	missingEnd := log.subscribe(t.Context(), subscription, nil, offsetMap{testPartition: 1})
	if !maps.Equal(missingEnd, offsetMap{testPartition: 3}) || offsets != nil {
		t.Fatalf("missingEnd = %v and offsets = %v; expected 3 and none", missingEnd, offsets)
	}
	missingEnd = log.subscribe(t.Context(), subscription, expiredRequests[1:3], missingEnd)
	appendRange(log, 4, 5, time.Now())
	if missingEnd != nil || !slices.Equal(offsets, []int64{1, 2, 3, 4}) {
		t.Errorf("missingEnd = %v and offsets = %v; expected none and 1 to 4", missingEnd, offsets)
	}
}

func TestSubscriptionAheadOfTheReaderSkipsHandledCommandsUntilATruncation(t *testing.T) {
	log := newCommandLog()
	log.addPartition(testPartition, 0)
	var offsets []int64
	log.subscribe(t.Context(), newRecordingSubscription(2, &offsets), nil, offsetMap{testPartition: 2})

	appendRange(log, 0, 3, time.Now())
	log.truncatePartition(testPartition, 1)
	appendRange(log, 1, 2, time.Now())

	if loggedRequests := log.filterRequests(func(*job.Request) bool { return true }); !slices.Equal(offsets, []int64{2, 1}) || len(loggedRequests) != 2 {
		t.Errorf("offsets = %v, and %d are logged; expected [2 1] and 2", offsets, len(loggedRequests))
	}
}

func TestLogBoundsItsLengthAndPayloads(t *testing.T) {
	log := newCommandLog()
	log.addPartition(testPartition, 0)
	appendRange(log, 0, maxLogLength, time.Now())
	log.appendRequests([]job.Request{{Ref: jobstore.CommandRef{Topic: testPartition.Topic, Offset: maxLogLength}, Payload: make([]byte, maxLoggedPayload+1)}}, nil)

	log.pruneRequests(func(*job.Request) bool { return true })

	if last := log.requests[len(log.requests)-1]; len(log.requests) != maxLogLength || !last.Unloaded || last.Payload != nil {
		t.Errorf("%d commands are logged, the last with %d bytes", len(log.requests), len(last.Payload))
	}
}

func TestSortByTimeKeepsTheOrderWithinAPartition(t *testing.T) {
	newRequest := func(topic string, sentNs int64) job.Request {
		return job.Request{Ref: jobstore.CommandRef{Topic: topic, KafkaTimeNs: sentNs}, SentNs: sentNs}
	}
	var timesNs []int64
	for _, request := range sortByTime([]job.Request{newRequest("a", 5), newRequest("a", 1), newRequest("b", 3), newRequest("b", 7)}) {
		timesNs = append(timesNs, request.SentNs)
	}
	if !slices.Equal(timesNs, []int64{3, 5, 1, 7}) {
		t.Errorf("the times are %v; expected [3 5 1 7]", timesNs)
	}
}
