package nxwriter.storm.example;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import nxwriter.storm.TransmitterBolt;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Values;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Emits a topic's f144 samples, starting one window back. It emits a window's end only after all
 * records that were committed within the leeway, so that a backlog makes no sample late.
 */
final class KafkaLogSpout extends BaseRichSpout {
  private static final Logger LOG = LoggerFactory.getLogger(KafkaLogSpout.class);
  private static final Duration POLL_TIMEOUT = Duration.ofMillis(50);
  private static final Duration MAX_CLOCK_LEAD = Duration.ofMinutes(1);

  private final ExampleTopology.Settings settings;

  private transient SpoutOutputCollector collector;
  private transient KafkaConsumer<byte[], byte[]> consumer;
  private transient long nextEndMs;
  private transient long dueEndMs; // the last window that endOffsets completes
  private transient Map<TopicPartition, Long> endOffsets; // null until a window is due

  KafkaLogSpout(ExampleTopology.Settings settings) {
    this.settings = settings;
  }

  @Override
  public void open(Map<String, Object> config, TopologyContext context, SpoutOutputCollector collector) {
    this.collector = collector;
    var properties = new HashMap<>(settings.kafka());
    properties.putAll(Map.of(
        ConsumerConfig.ISOLATION_LEVEL_CONFIG, "read_committed",
        ConsumerConfig.AUTO_OFFSET_RESET_CONFIG, "earliest",
        ConsumerConfig.FETCH_MAX_WAIT_MS_CONFIG, (int) POLL_TIMEOUT.toMillis())); // offset queries queue behind a fetch
    consumer = new KafkaConsumer<>(properties, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    nextEndMs = computeDueEndMs();

    List<TopicPartition> partitions = listPartitions();
    if (partitions.isEmpty()) {
      throw new IllegalArgumentException("topic \"%s\" does not exist".formatted(settings.inputTopic()));
    }
    consumer.assign(partitions);
    // The end offsets are listed first: a record that arrives between the two queries must not be skipped.
    Map<TopicPartition, Long> initialEndOffsets = consumer.endOffsets(partitions);
    Map<TopicPartition, Long> startTimesMs = new HashMap<>();
    long startMs = nextEndMs - settings.computation().window().plus(settings.leeway()).toMillis();
    partitions.forEach(partition -> startTimesMs.put(partition, startMs));
    consumer.offsetsForTimes(startTimesMs).forEach(
        (partition, start) -> consumer.seek(partition, start == null ? initialEndOffsets.get(partition) : start.offset()));
  }

  private List<TopicPartition> listPartitions() {
    return consumer.partitionsFor(settings.inputTopic()).stream().map(info -> new TopicPartition(info.topic(), info.partition())).toList();
  }

  private long computeDueEndMs() {
    long periodMs = settings.period().toMillis();
    return (System.currentTimeMillis() - settings.leeway().toMillis()) / periodMs * periodMs;
  }

  @Override
  public void nextTuple() {
    try {
      emitSamples();
      emitCompleteWindows();
    } catch (RetriableException e) {
      LOG.warn("results are delayed: cannot read topic \"{}\": {}", settings.inputTopic(), e.toString());
    }
  }

  private void emitSamples() {
    for (var record : consumer.poll(POLL_TIMEOUT)) {
      long maxTimeNs = MAX_CLOCK_LEAD.plusMillis(System.currentTimeMillis()).toNanos();
      F144Decoder.Sample sample;
      try {
        sample = F144Decoder.decodeSample(record.value()).orElse(null);
      } catch (RuntimeException e) {
        LOG.warn("skipping topic \"{}\" partition {} offset {}: {}", record.topic(), record.partition(), record.offset(), e.toString());
        continue;
      }
      if (sample != null && sample.timeNs() <= maxTimeNs) {
        collector.emit(TransmitterBolt.SAMPLE_STREAM, new Values(sample.log(), sample.timeNs(), sample.value()));
      }
    }
  }

  private void emitCompleteWindows() {
    if (endOffsets == null) {
      if ((dueEndMs = computeDueEndMs()) < nextEndMs) {
        return;
      }
      consumer.assign(listPartitions()); // keeps the positions, and adds new partitions
      endOffsets = consumer.endOffsets(consumer.assignment());
    }
    if (endOffsets.entrySet().stream().allMatch(end -> consumer.position(end.getKey()) >= end.getValue())) {
      for (; nextEndMs <= dueEndMs; nextEndMs += settings.period().toMillis()) {
        collector.emit(TransmitterBolt.WINDOW_END_STREAM, new Values(nextEndMs * 1_000_000));
      }
      endOffsets = null;
    }
  }

  @Override
  public void close() {
    consumer.close();
  }

  @Override
  public void declareOutputFields(OutputFieldsDeclarer declarer) {
    declarer.declareStream(TransmitterBolt.SAMPLE_STREAM, TransmitterBolt.SAMPLE_FIELDS);
    declarer.declareStream(TransmitterBolt.WINDOW_END_STREAM, TransmitterBolt.WINDOW_END_FIELDS);
  }
}
