#include "link/multicast_table.hpp"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <format>
#include <map>
#include <string>

#include "link/segment_layout.hpp"
#include "os/deadline.hpp"
#include "os/file_system.hpp"
#include "os/socket.hpp"

namespace pinbell::link {
namespace {

/// Holds an empty file for each membership.
constexpr const char* subdirectory_name = "groups";
constexpr const char* change_counter_path = "groups/.changes";

std::string format_group_prefix(const ibv_gid& group) {
    return std::format("{:016x}{:016x}.", be64toh(group.global.subnet_prefix),
                       be64toh(group.global.interface_id));
}

std::string make_entry_path(const ibv_gid& group, uint32_t qp_number) {
    return std::format("{}/{}{}", subdirectory_name, format_group_prefix(group), qp_number);
}

}  // namespace

void MulticastTable::create_entry(const std::string& path) const {
    if (mknodat(directory_.get_descriptor().get(), path.c_str(), S_IFREG | S_IRUSR | S_IWUSR, 0) <
            0 &&
        errno != EEXIST)
        os::throw_errno("create a multicast membership file in PINBELL_DIR");
    ++get_change_count(*change_counter_);
}

/// Requires lock_. The mapping keeps the file's inode number from being reused.
void MulticastTable::map_change_counter() {
    constexpr const char* operation = "open the multicast change counter in PINBELL_DIR";
    const auto file = os::Descriptor::create(operation, [&] {
        return openat(directory_.get_descriptor().get(), change_counter_path,
                      O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
    });
    struct stat status{};
    os::check_syscall(fstat(file.get(), &status), operation);
    if (change_counter_ && status.st_ino == change_counter_inode_) return;
    // Allocated now, since a full file system would otherwise raise SIGBUS.
    errno = posix_fallocate(file.get(), 0, sizeof(uint32_t));
    if (errno != 0) os::throw_errno(operation);
    change_counter_ =
        std::make_shared<os::Mapping>(file, os::get_page_bytes(), os::Protection::read_write);
    change_counter_inode_ = status.st_ino;
}

/// The process that creates the subdirectory cannot tell whether a removed one had members, so it
/// asks every process to restore its memberships.
void MulticastTable::prepare_directory(Wait wait) {
    const uint32_t generation = directory_.recreate_if_removed();
    const bool is_new = mkdirat(directory_.get_descriptor().get(), subdirectory_name, S_IRWXU) == 0;
    if (is_new) request_restoration(wait);
    const std::lock_guard guard(lock_);
    map_change_counter();
    if (generation == generation_) return;
    for (const std::string& path : own_entries_) create_entry(path);
    generation_ = generation;
}

/// A process calls restore_memberships() when it accepts a connection, and closes the connection at
/// end-of-file, which serves as the acknowledgement.
void MulticastTable::request_restoration(Wait wait) const {
    const os::Deadline deadline(std::chrono::milliseconds(wait == Wait::yes ? 200 : 0));
    for (uint32_t process_index = 1; process_index < process_index_limit; ++process_index) {
        if (const os::Descriptor socket =
                directory_.connect_abstract(std::to_string(process_index))) {
            shutdown(socket.get(), SHUT_WR);
            os::wait_for_packet(socket, deadline.get_remaining_ms());
        }
    }
}

void MulticastTable::restore_memberships() {
    ++restoration_count_;
    if (const std::lock_guard guard(lock_); own_entries_.empty()) return;
    prepare_directory(Wait::no);
}

// Senders remove only the dead members of their own group, but each lists the whole subdirectory.
void MulticastTable::remove_dead_members() const {
    std::map<uint32_t, bool> is_process_alive;  // by process index
    for (const std::string& name :
         os::list_directory(directory_.get_descriptor().get(), subdirectory_name)) {
        uint32_t qp_number = 0;
        std::from_chars(&name[name.find('.') + 1], &name[name.size()], qp_number);
        const auto [entry, is_new] = is_process_alive.try_emplace(get_process_index(qp_number));
        if (is_new) entry->second = directory_.has_listener(std::to_string(entry->first));
        if (!entry->second)
            unlinkat(directory_.get_descriptor().get(),
                     std::format("{}/{}", subdirectory_name, name).c_str(), 0);
    }
}

void MulticastTable::add_member(const ibv_gid& group, uint32_t qp_number) {
    prepare_directory(Wait::yes);
    remove_dead_members();
    std::set entry{make_entry_path(group, qp_number)};  // allocate before creating the file
    const std::lock_guard guard(lock_);
    create_entry(*entry.begin());
    own_entries_.merge(entry);
}

void MulticastTable::remove_member(const ibv_gid& group, uint32_t qp_number) {
    const std::string path = make_entry_path(group, qp_number);
    directory_.recreate_if_removed();
    const std::lock_guard guard(lock_);
    own_entries_.erase(path);
    unlinkat(directory_.get_descriptor().get(), path.c_str(), 0);
    if (change_counter_) ++get_change_count(*change_counter_);
}

void MulticastTable::read_members(const ibv_gid& group, MemberList& members) {
    constexpr auto lifetime = std::chrono::milliseconds(100);
    MemberList current{.restoration_count = restoration_count_,
                       .expiry = os::get_coarse_time() + lifetime};
    prepare_directory(Wait::yes);
    {
        const std::lock_guard guard(lock_);
        current.change_counter = change_counter_;
    }
    // Read before the directory, so that a concurrent change is noticed by the next call.
    current.change_count = get_change_count(*current.change_counter);
    const std::string prefix = format_group_prefix(group);
    std::vector<uint32_t>& qp_numbers = current.qp_numbers;
    for (const std::string& name :
         os::list_directory(directory_.get_descriptor().get(), subdirectory_name)) {
        if (!name.starts_with(prefix)) continue;
        std::from_chars(&name[prefix.size()], &name[name.size()], qp_numbers.emplace_back());
    }
    std::ranges::sort(qp_numbers);
    members = std::move(current);
}

}  // namespace pinbell::link
