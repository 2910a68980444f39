#include <unistd.h>

#include "tensor/errors.hpp"
#include "tensor/group/membership.hpp"

namespace pinbell::tensor {
namespace {

std::string_view check_note(std::string_view note) {
    if (note.size() > Group::max_note_bytes)
        throw_formatted("note has {} bytes; the limit is {}; publish larger data as a tensor",
                        note.size(), Group::max_note_bytes);
    return note;
}

}  // namespace

class Group::State {
public:
    explicit State(std::function<void()> while_waiting)
        : membership_(config, std::move(while_waiting)) {}

    bool is_inherited() const { return owner_pid_ != getpid(); }
    group::Membership& get_membership() {
        if (is_inherited())
            throw_formatted(
                "the group belongs to the parent process; a forked child is not a member");
        return membership_;
    }

    const group::MemberConfig config = group::MemberConfig::from_environment();

private:
    const pid_t owner_pid_ = getpid();
    group::Membership membership_;
};

Group::Group(std::function<void()> while_waiting)
    : state_(std::make_unique<State>(std::move(while_waiting))) {
    reform();
}

Group::Group(Group&&) noexcept = default;

Group& Group::operator=(Group&& other) noexcept {
    Group moved(std::move(other));
    state_.swap(moved.state_);
    return *this;
}

Group::~Group() {
    if (state_ && state_->is_inherited()) static_cast<void>(state_.release());
}

uint32_t Group::rank() const {
    return state_->config.hello.rank;
}

uint32_t Group::size() const {
    return state_->config.size;
}

uint64_t Group::epoch() const {
    return state_->get_membership().get_epoch_state().epoch;
}

uint64_t Group::replacements() const {
    return state_->get_membership().get_epoch_state().replacements;
}

ServerOptions Group::server_options() const {
    return {state_->config.launcher.get_local_device(), state_->config.get_local_address()};
}

void Group::barrier() {
    state_->get_membership().run_collective(rendezvous::MessageKind::barrier, {});
}

std::vector<std::string> Group::exchange(std::string_view note) {
    return rendezvous::split_notes(state_->get_membership().run_collective(
        rendezvous::MessageKind::exchange, check_note(note)));
}

void Group::check() {
    state_->get_membership().check_unchanged();
}

void Group::reform() {
    state_->get_membership().join();
}

void Group::run(const std::function<void()>& work) {
    for (;;) {
        try {
            work();
            return barrier();
        } catch (const GroupChanged&) {
            reform();
        } catch (const Unavailable&) {
            const uint64_t before = replacements();
            reform();
            if (replacements() == before) throw;
        }
    }
}

void Group::checkpointed(std::string_view note) {
    state_->get_membership().report_checkpoint(check_note(note));
}

std::optional<std::string> Group::last_checkpoint() const {
    return state_->get_membership().get_epoch_state().last_checkpoint;
}

}  // namespace pinbell::tensor
