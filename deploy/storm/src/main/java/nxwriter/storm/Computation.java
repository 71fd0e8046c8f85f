package nxwriter.storm;

import java.io.Serializable;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;

/**
 * The settings that a {@link TransmitterBolt} and its {@link ReceiverSpout} share.
 *
 * @param worker the address of {@code nxcorrelate worker}
 * @param name identifies the computation on that worker
 * @param logs the names of the logs; a log's index is its stream on the worker
 * @param window the result for time T covers the samples dated T - window &lt; t &le; T
 * @param top the maximum number of pairs in a result
 * @param searchesSignificance whether each window is also searched for significant pairs
 */
public record Computation(
    InetSocketAddress worker, String name, List<String> logs, Duration window, int top, boolean searchesSignificance)
    implements Serializable {
  private static final int MAX_LOG_COUNT = 32_768;
  private static final int MAX_TOP = 10_000;

  public Computation {
    logs = List.copyOf(logs);
    if (logs.size() < 2 || logs.size() > MAX_LOG_COUNT || logs.stream().distinct().count() < logs.size()) {
      throw new IllegalArgumentException("%d logs: expected 2 to %d distinct names".formatted(logs.size(), MAX_LOG_COUNT));
    }
    if (!window.isPositive()) {
      throw new IllegalArgumentException("window is %s: expected a positive duration".formatted(window));
    }
    if (top < 1 || top > MAX_TOP) {
      throw new IllegalArgumentException("top is %d: expected 1 to %d".formatted(top, MAX_TOP));
    }
  }
}
