#include "cm/process.hpp"

namespace pinbell::cm {

// Never destroyed: other threads may be in a call while the process exits.
Process& Process::get_current() {
    static Process* instance = nullptr;
    const os::ForkGuard guard;
    if (!instance || instance->generation_ != os::fork_generation) instance = new Process;
    return *instance;
}

const Adapter& Process::get_adapter() {
    return adapter_ ? *adapter_ : adapter_.emplace(open_adapter());
}

Ports& Process::get_ports() {
    return ports_ ? *ports_ : ports_.emplace(settings_.directory);
}

}  // namespace pinbell::cm
