// Tracking and killing the descendants of this process.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <set>

namespace pinbell::launch {

std::set<pid_t> list_children();

/// Sets PR_SET_CHILD_SUBREAPER, so that orphaned descendants are reparented to this process.
void become_subreaper();

/// Kills and reaps all children except `excluded_pids`, and then their reparented descendants.
void kill_children(const std::set<pid_t>& excluded_pids = {});

/// Blocks and returns SIGCHLD, and the termination signals that are not ignored.
sigset_t block_signals();

}  // namespace pinbell::launch
