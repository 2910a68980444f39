// This process's credentials, resource limits and pinned memory.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <string>

// Users with no other processes, so that nothing else counts against their limits.
inline constexpr uid_t first_user = 61'001;
inline constexpr uid_t second_user = 61'002;

// Skips the test unless the effective user is root.
void require_root();
void switch_user(uid_t user);
void set_limit(int resource, std::size_t value);

std::string read_file(const std::string& path);
// Returns false if write() fails.
bool write_file(const std::string& path, const std::string& text);
// The number after `label` in a file such as /proc/self/status.
std::size_t read_labelled_number(const std::string& path, const std::string& label);

std::size_t get_pinned_bytes();
// Counts the pins of every process.
std::size_t get_system_pinned_pages();
// Waits until at most `pages` are pinned. Unrelated direct I/O may pin pages briefly.
bool wait_for_pinned_pages(std::size_t pages);
