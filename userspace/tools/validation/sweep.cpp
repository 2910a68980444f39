#include "sweep.hpp"

#include <algorithm>

#include "process_pair.hpp"

namespace pinbell::validation {
namespace {

// The work is bounded by time, so that a slow device or an emulated machine takes little longer.
constexpr Seconds target_trial_duration = std::chrono::milliseconds(3);
constexpr Seconds target_row_duration = std::chrono::milliseconds(120);
constexpr size_t min_rounds = 3;
constexpr size_t max_rounds = 9;

double compute_median(std::vector<double> values) {
    std::sort(values.begin(), values.end());
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// The rounds of one operation.
class Series {
public:
    // Warms up, and calibrates the message count to target_trial_duration.
    Series(ProcessPair& pair, const Trial& first, const Layout& layout,
           std::optional<uint64_t> iterations)
        : pair_(pair),
          trial_(first),
          message_bytes_(layout.message_bytes),
          is_count_adaptive_(!iterations) {
        pair_.run_trial(trial_);
        while (is_count_adaptive_ &&
               scale_message_count(pair_.run_trial(trial_)) < target_trial_duration / 4) {
        }
        trial_.message_count = iterations.value_or(trial_.message_count);
        if (pair_.query_path_bytes()) path_bytes_.emplace();
    }

    void add_round() {
        const auto before = pair_.query_path_bytes();
        const Seconds elapsed = pair_.run_trial(trial_);
        if (path_bytes_) path_bytes_->add_difference(*before, *pair_.query_path_bytes());
        const double nanoseconds =
            elapsed.count() * 1e9 / static_cast<double>(trial_.message_count);
        values_.push_back(trial_.metric == Metric::latency
                              ? nanoseconds
                              : static_cast<double>(message_bytes_) / nanoseconds);
        if (is_count_adaptive_) scale_message_count(elapsed);
    }

    size_t get_round_count() const { return values_.size(); }
    double get_median() const { return compute_median(values_); }

    Measurement compare_to_baseline(const Series& baseline) const {
        std::vector<double> ratios = values_;
        for (size_t i = 0; i < ratios.size(); ++i) ratios[i] /= baseline.values_[i];
        return {get_median(), compute_median(ratios), path_bytes_};
    }

private:
    Seconds scale_message_count(Seconds elapsed) {
        const double growth = std::min(target_trial_duration / elapsed, 16.0);
        const auto count =
            static_cast<uint64_t>(static_cast<double>(trial_.message_count) * growth);
        trial_.message_count = std::max<uint64_t>(count, 2);
        return elapsed;
    }

    ProcessPair& pair_;
    Trial trial_;
    size_t message_bytes_;
    bool is_count_adaptive_;
    std::vector<double> values_;
    std::optional<PathBytes> path_bytes_;
};

// Every round times the baseline and then each operation, so that all run under the same system
// load.
Row measure_row(ProcessPair& pair, Metric metric, Row row, const Options& options) {
    const auto make_series = [&](Operation operation) {
        return Series(pair, {metric, operation, row.receiver_reads, 2},
                      {row.message_bytes, options.offset_bytes}, options.iterations);
    };
    Series baseline = make_series(Operation::baseline);
    std::vector<Series> measured;
    measured.reserve(verbs_operations.size());
    for (const Operation operation : verbs_operations) measured.push_back(make_series(operation));

    for (Seconds elapsed{};
         baseline.get_round_count() < (elapsed < target_row_duration ? max_rounds : min_rounds);) {
        elapsed += measure_time([&] {
            baseline.add_round();
            for (Series& series : measured) series.add_round();
        });
    }

    row.rounds = baseline.get_round_count();
    row.baseline = baseline.get_median();
    for (size_t i = 0; i < measured.size(); ++i)
        row.measurements[i] = measured[i].compare_to_baseline(baseline);
    return row;
}

}  // namespace

std::vector<Row> run_sweep(ProcessPair& pair, Metric metric, const Options& options) {
    std::vector<Row> rows;
    for (const Memory memory : options.memories) {
        for (const size_t size : options.sizes) {
            pair.use_buffers(memory, {size, options.offset_bytes});
            for (const bool receiver_reads : {false, true}) {
                rows.push_back(measure_row(pair, metric, {memory, size, receiver_reads}, options));
            }
            pair.verify_every_operation();
        }
    }
    return rows;
}

}  // namespace pinbell::validation
