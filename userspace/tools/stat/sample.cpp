#include "stat/sample.hpp"

#include <algorithm>
#include <format>
#include <fstream>
#include <sstream>

#include "os/text.hpp"

namespace pinbell::statistics {
namespace {

// Reads comm, not cmdline: reading cmdline can block on the process's mmap lock.
std::string get_process_name(pid_t pid) {
    std::ostringstream contents;
    contents << std::ifstream(std::format("/proc/{}/comm", pid)).rdbuf();
    std::string name = contents.str();
    if (name.ends_with('\n')) name.pop_back();
    return name;
}

// Empty if the process has exited.
std::optional<uid_t> find_process_uid(pid_t pid) {
    std::ifstream status(std::format("/proc/{}/status", pid));
    for (std::string line; std::getline(status, line);) {
        if (line.starts_with("Uid:")) return std::stoul(line.substr(4));
    }
    return std::nullopt;
}

void add_domain(const DomainCounters& domain, ProcessStats& process) {
    process.pid = static_cast<pid_t>(domain[PINBELL_ATTR_PID]);
    process.uid = static_cast<uid_t>(domain[PINBELL_ATTR_UID]);
    ++process.domain_count;
    for (const ModuleCounter& counter : module_counters)
        process.module_totals[counter.attribute] += domain[counter.attribute];
}

std::vector<ProcessStats> merge_by_process(const std::map<pid_t, Traffic>& traffic_by_pid,
                                           const std::vector<DomainCounters>& domains) {
    std::map<uid_t, ProcessStats> foreign_by_uid;
    std::map<pid_t, ProcessStats> local_by_pid;
    for (const DomainCounters& domain : domains) {
        const uint64_t pid = domain[PINBELL_ATTR_PID];
        add_domain(domain, pid != 0 ? local_by_pid[pid] : foreign_by_uid[domain[PINBELL_ATTR_UID]]);
    }
    for (const auto& [pid, traffic] : traffic_by_pid) {
        const auto user = find_process_uid(pid);
        if (!user) continue;
        local_by_pid[pid].pid = pid;
        local_by_pid[pid].uid = *user;
        local_by_pid[pid].traffic = traffic;
    }
    std::vector<ProcessStats> processes;
    processes.reserve(foreign_by_uid.size() + local_by_pid.size());
    for (const auto& [user, process] : foreign_by_uid) processes.push_back(process);
    for (const auto& [pid, process] : local_by_pid)
        processes.emplace_back(process).name = get_process_name(pid);
    return processes;
}

std::optional<double> compute_bytes_per_second(const ProcessStats& current,
                                               const StatsSample& previous_sample,
                                               double elapsed_s) {
    const auto previous =
        std::ranges::lower_bound(previous_sample.processes, current.pid, {}, &ProcessStats::pid);
    if (previous == previous_sample.processes.end() || previous->pid != current.pid ||
        !previous->traffic || !current.traffic) {
        return std::nullopt;
    }
    const uint64_t previous_bytes = previous->traffic->get_total_bytes();
    const uint64_t current_bytes = current.traffic->get_total_bytes();
    if (current_bytes < previous_bytes) return std::nullopt;  // the device was reopened
    return static_cast<double>(current_bytes - previous_bytes) / elapsed_s;
}

}  // namespace

StatsSample take_sample(const StatsSample& previous_sample) {
    const auto domains = read_module_stats();
    StatsSample sample{
        std::chrono::steady_clock::now(), domains.has_value(),
        merge_by_process(read_process_stats(), domains.value_or(std::vector<DomainCounters>()))};
    const std::chrono::duration<double> elapsed = sample.timestamp - previous_sample.timestamp;
    for (ProcessStats& process : sample.processes)
        process.bytes_per_second =
            compute_bytes_per_second(process, previous_sample, elapsed.count());
    return sample;
}

}  // namespace pinbell::statistics
