// The group and the roster, for pinbell._core.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pinbell/tensor/group.hpp>
#include <pinbell/tensor/roster.hpp>

#include "gil.hpp"
#include "group.hpp"

using namespace pinbell::python;
using namespace pinbell::tensor;

namespace {

void bind_roster(py::module_& module) {
    py::enum_<Role>(module, "Role")
        .value("COORDINATOR", Role::coordinator)
        .value("WORKER", Role::worker);
    py::class_<Resources>(module, "Resources", "The limits of one member. Zero means unlimited.")
        .def(py::init<uint64_t, uint32_t>(), py::arg("memory_bytes") = 0, py::arg("cores") = 0)
        .def_readonly("memory_bytes", &Resources::memory_bytes)
        .def_readonly("cores", &Resources::cores);
    py::class_<Roster>(module, "Roster", "A group's members and failure count.")
        .def(py::init<uint32_t, uint32_t, std::function<void(Role, Resources)>, Resources,
                      Resources>(),
             py::arg("size"), py::arg("allowed_failures"), py::arg("requester"),
             py::arg("coordinator") = Resources{}, py::arg("worker") = Resources{})
        .def("request_missing", &Roster::request_missing)
        .def("add", &Roster::add, py::arg("role"), py::arg("id"))
        .def("fail", &Roster::fail, py::arg("id"))
        .def("reset", &Roster::reset)
        .def("is_member", &Roster::is_member, py::arg("id"))
        .def("is_coordinator", &Roster::is_coordinator, py::arg("id"))
        .def_property_readonly("size", &Roster::size)
        .def_property_readonly("allocated", &Roster::allocated)
        .def_property_readonly("missing", &Roster::missing)
        .def_property_readonly("is_complete", &Roster::is_complete)
        .def_property_readonly("has_coordinator_failed", &Roster::has_coordinator_failed)
        .def_property_readonly("failed_workers", &Roster::failed_workers)
        .def_property_readonly("failures", &Roster::failures)
        .def_property_readonly("is_budget_reached", &Roster::is_budget_reached)
        .def_property_readonly("is_budget_exceeded", &Roster::is_budget_exceeded);
}

}  // namespace

void bind_groups(py::module_& module) {
    bind_roster(module);
    py::register_exception<GroupChanged>(module, "GroupChanged", PyExc_RuntimeError);
    py::class_<Group>(module, "Group")
        .def(py::init([] {
            const ReleasedGil released;
            return Group(run_signal_handlers);
        }))
        .def_property_readonly("rank", &Group::rank)
        .def_property_readonly("size", &Group::size)
        .def_property_readonly("epoch", &Group::epoch)
        .def_property_readonly("replacements", &Group::replacements)
        .def_property_readonly("last_checkpoint", &Group::last_checkpoint)
        .def("server_options",
             [](const Group& group) {
                 const ServerOptions options = group.server_options();
                 return std::pair(options.device, options.address);
             })
        .def("barrier", &Group::barrier, WithoutGil())
        .def("exchange", &Group::exchange, WithoutGil())
        .def("check", &Group::check, WithoutGil())
        .def("reform", &Group::reform, WithoutGil())
        .def("checkpointed", &Group::checkpointed, WithoutGil());
}
