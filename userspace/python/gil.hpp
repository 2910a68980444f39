// Releasing and acquiring the GIL in threads that may outlive the interpreter.
#pragma once

#include <cxxabi.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <unistd.h>

namespace pinbell::python {

namespace py = pybind11;

[[noreturn]] inline void sleep_forever() {
    for (;;) pause();
}

/// Before Python 3.14, shutdown force-unwinds a daemon thread that acquires the GIL, which aborts
/// the process at the first C++ destructor. This blocks such a thread instead.
template <class Call>
auto call_or_hang_on_exit(Call&& call) {
    try {
        return call();
    } catch (abi::__forced_unwind&) {
        sleep_forever();
    }
}

class ReleasedGil {
public:
    ReleasedGil() = default;
    ReleasedGil(const ReleasedGil&) = delete;
    ~ReleasedGil() {
        call_or_hang_on_exit([this] { PyEval_RestoreThread(thread_); });
    }

private:
    PyThreadState* const thread_ = PyEval_SaveThread();
};

class AcquiredGil {
public:
    AcquiredGil() {
        if (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) sleep_forever();
        previous_state_ = call_or_hang_on_exit(PyGILState_Ensure);
    }
    AcquiredGil(const AcquiredGil&) = delete;
    ~AcquiredGil() { PyGILState_Release(previous_state_); }

private:
    PyGILState_STATE previous_state_;
};

using WithoutGil = py::call_guard<ReleasedGil>;

/// The deleter of a tensor's owner. std::get_deleter recovers the Python object from it.
struct ObjectDeleter {
    void operator()(const void*) const {
        const AcquiredGil gil;
        call_or_hang_on_exit([this] { object.dec_ref(); });
    }

    py::handle object;
};

inline std::shared_ptr<const void> make_owner(py::object object) {
    const py::handle released = object.release();
    return {released.ptr(), ObjectDeleter{released}};
}

/// Wraps a Python callable so that any thread can call it. Returns an empty function for None.
template <class Function>
Function wrap_callable(const py::object& function) {
    if (function.is_none()) return {};
    return [owner = make_owner(function), callee = function.ptr()](const auto&... arguments) {
        const AcquiredGil gil;
        const py::tuple argument_tuple = py::make_tuple(arguments...);
        const auto result = py::reinterpret_steal<py::object>(call_or_hang_on_exit(
            [&] { return PyObject_CallObject(callee, argument_tuple.ptr()); }));
        if (!result) throw py::error_already_set();
        return py::cast<typename Function::result_type>(result);
    };
}

template <class Work>
auto call_without_gil(Work&& work) {
    const ReleasedGil released;
    return work();
}

inline void run_signal_handlers() {
    const AcquiredGil gil;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace pinbell::python
