// pinbell._core: direct bindings of the C++ classes, which the typed Python package wraps. Every
// call that can block releases the GIL.
#include <pybind11/functional.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pinbell/pinbell.hpp>
#include <pinbell/tensor.hpp>

#include <chrono>
#include <cstring>

#include "gil.hpp"
#include "group.hpp"

using namespace pinbell::python;
using namespace pinbell::tensor;

namespace {

using Names = Client::Names;

/// Lets Ctrl-C interrupt a long call. Checks only every 200 ms, since that acquires the GIL.
Progress make_signal_checker() {
    using Clock = std::chrono::steady_clock;
    return [last = Clock::now()](uint64_t) mutable {
        if (Clock::now() - last < std::chrono::milliseconds(200)) return;
        run_signal_handlers();
        last = Clock::now();
    };
}

Tensor borrow_tensor(std::string_view dtype, Shape shape, uintptr_t address,
                     std::optional<std::vector<int64_t>> strides, py::object owner) {
    const Spec spec{dtype_named(dtype), std::move(shape)};
    const auto* first = reinterpret_cast<const std::byte*>(address);
    if (strides) return {spec, first, std::move(*strides), make_owner(std::move(owner))};
    return {spec, {first, spec.bytes()}, make_owner(std::move(owner))};
}

Targets to_targets(const Tensors& tensors) {
    Targets targets;
    for (const auto& [name, tensor] : tensors)
        targets.emplace_hint(targets.end(), name,
                             Target{tensor.spec(), const_cast<std::byte*>(tensor.data().data())});
    return targets;
}

Slicing make_slicing(std::optional<uint64_t> max_key, const py::object& function) {
    auto select = wrap_callable<std::function<Tensors(uint64_t)>>(function);
    if (!select) return {max_key};
    return {max_key,
            [select = std::move(select)](const Tensors&, uint64_t key) { return select(key); }};
}

Client::Keys to_keys(const Tensor& keys) {
    return keys.as<int64_t>();
}

py::list to_bytes_list(const std::vector<std::string>& texts) {
    py::list list;
    for (const std::string& text : texts) list.append(py::bytes(text));
    return list;
}

void raise_os_error(int code, const char* message) {
    const auto text = py::reinterpret_steal<py::object>(PyUnicode_DecodeFSDefault(message));
    PyErr_SetObject(PyExc_OSError, py::make_tuple(code, text).ptr());
}

/// `message` may quote a path or file contents that are not UTF-8.
void raise_error(py::handle type, const char* message) {
    const auto text = py::reinterpret_steal<py::object>(PyUnicode_DecodeUTF8(
        message, static_cast<py::ssize_t>(std::strlen(message)), "backslashreplace"));
    PyErr_SetObject(type.ptr(), text.ptr());
}

void bind_errors(py::module_& module) {
    static const py::handle bad_checkpoint =
        py::register_exception<BadCheckpoint>(module, "BadCheckpoint", PyExc_ValueError);
    py::register_exception<Unavailable>(module, "Unavailable", PyExc_ConnectionError);
    py::register_local_exception_translator([](std::exception_ptr thrown) {
        try {
            std::rethrow_exception(std::move(thrown));
        } catch (const BadCheckpoint& error) {
            raise_error(bad_checkpoint, error.what());
        } catch (const std::invalid_argument& error) {
            raise_error(PyExc_ValueError, error.what());
        } catch (const std::system_error& error) {
            raise_os_error(error.code().value(), error.what());
        } catch (const pinbell::Error& error) {
            raise_os_error(error.code().value(), error.what());
        }
    });
}

void bind_tensors(py::module_& module) {
    py::class_<Spec>(module, "Spec")
        .def(py::init([](std::string_view dtype, Shape shape) {
            return Spec{dtype_named(dtype), std::move(shape)};
        }))
        .def_property_readonly("dtype", [](const Spec& spec) { return name_of(spec.dtype); })
        .def_readonly("shape", &Spec::shape);
    py::class_<Tensor>(module, "Tensor", py::buffer_protocol())
        .def(py::init(&borrow_tensor))
        .def(py::init<Shape, std::vector<std::string>>())
        .def_property_readonly("spec", &Tensor::spec)
        .def_property_readonly("is_contiguous", &Tensor::is_contiguous)
        .def_property_readonly(
            "source",
            [](const Tensor& tensor) {
                const auto* deleter = std::get_deleter<ObjectDeleter>(tensor.owner());
                return py::reinterpret_borrow<py::object>(deleter ? deleter->object : Py_None);
            })
        .def("strings", [](const Tensor& tensor) { return to_bytes_list(tensor.strings()); })
        .def(
            "copy_to",
            [](const Tensor& tensor, const Tensor& destination) {
                tensor.copy_to(
                    {const_cast<std::byte*>(destination.first()), destination.data().size()});
            },
            WithoutGil())
        .def_buffer([](const Tensor& tensor) {
            const auto length =
                static_cast<py::ssize_t>(tensor.is_contiguous() ? tensor.spec().bytes() : 0);
            return py::buffer_info(
                reinterpret_cast<uint8_t*>(const_cast<std::byte*>(tensor.first())), length);
        });
}

void bind_checkpoints(py::module_& module) {
    const auto checksums = [](bool verify) {
        return verify ? Checksums::verify : Checksums::ignore;
    };
    py::class_<Builder>(module, "Builder")
        .def(py::init(
            [](std::string_view format) { return BuilderFactory(format_named(format)).create(); }))
        .def("add", py::overload_cast<const std::string&, const Tensor&>(&Builder::add))
        .def("add_later",
             [](Builder& builder, const std::string& name, Spec spec, const py::function& produce) {
                 Builder::Entry later{std::move(spec)};
                 later.produce = wrap_callable<std::function<Tensor()>>(produce);
                 builder.add(name, std::move(later));
             })
        .def("add_metadata", &Builder::add_metadata)
        // These copy the builder, since another thread may call add() while the GIL is released.
        .def("build",
             [](Builder copy) { return py::bytes(call_without_gil([&] { return copy.build(); })); })
        .def("save", [](Builder copy, const std::string& path) {
            call_without_gil([&] { copy.save(path, make_signal_checker()); });
        });
    py::class_<Reader>(module, "Reader")
        .def(py::init([=](const std::string& path, bool verify) {
            return call_without_gil(
                [&] { return Reader(std::filesystem::path(path), checksums(verify)); });
        }))
        .def(py::init([=](const Tensor& bytes, bool verify) {
                 return Reader(bytes.data(), checksums(verify));
             }),
             py::keep_alive<1, 2>())
        .def_property_readonly("format",
                               [](const Reader& reader) { return name_of(reader.format()); })
        .def_property_readonly("has_checksums", &Reader::has_checksums)
        .def_property_readonly("metadata", &Reader::metadata)
        .def("specs", &Reader::specs)
        .def("load", &Reader::load, WithoutGil())
        .def(
            "load_into",
            [](const Reader& reader, const Tensors& out) { reader.load_into(to_targets(out)); },
            WithoutGil())
        .def("verify", [](const Reader& reader) { reader.verify(); }, WithoutGil());
}

void bind_slices(py::module_& module) {
    py::class_<Draft>(module, "Draft").def("tensors", [](const Draft& draft) {
        Tensors tensors;
        const auto owner = std::make_shared<Draft>(draft);
        for (const auto& [name, target] : draft.targets())
            tensors.try_emplace(
                name, target.spec,
                std::span(static_cast<const std::byte*>(target.data), target.spec.bytes()), owner);
        return tensors;
    });
    py::class_<Server>(module, "Server")
        .def(py::init([](std::string device, std::string address) {
            return Server({std::move(device), std::move(address)});
        }))
        .def_property_readonly("served_at", &Server::served_at)
        .def("publish",
             [](Server& server, const Tensors& tensors, std::optional<uint64_t> max_key,
                const py::object& select) {
                 const Slicing slicing = make_slicing(max_key, select);
                 return call_without_gil([&] { return server.publish(tensors, slicing); });
             })
        .def("allocate", &Server::allocate, WithoutGil())
        .def("publish_draft",
             [](Server& server, const Draft& draft, std::optional<uint64_t> max_key,
                const py::object& select) {
                 const Slicing slicing = make_slicing(max_key, select);
                 return call_without_gil([&] { return server.publish(draft, slicing); });
             })
        .def("withdraw", &Server::withdraw, WithoutGil());
    py::class_<Snapshot>(module, "Snapshot")
        .def_readonly("version", &Snapshot::version)
        .def("tensors", [](Snapshot& snapshot) { return std::move(snapshot.tensors); });
    py::class_<Client>(module, "Client")
        .def(py::init([](const std::string& served_at, const std::string& device) {
            return call_without_gil([&] { return Client(served_at, device); });
        }))
        .def("version", &Client::version, WithoutGil())
        .def("specs", &Client::specs, WithoutGil())
        .def("fetch", &Client::fetch, WithoutGil())
        .def(
            "fetch_into",
            [](Client& client, const Tensors& out) { return client.fetch_into(to_targets(out)); },
            WithoutGil())
        .def("view", &Client::view, WithoutGil())
        .def(
            "gather",
            [](Client& client, const Tensor& keys, const Names& names) {
                return client.gather(to_keys(keys), names);
            },
            WithoutGil())
        .def(
            "slices",
            [](Client& client, const Tensor& keys) { return client.slices(to_keys(keys)); },
            WithoutGil())
        .def("slice_checkpoints", [](Client& client, const Tensor& keys, std::string_view format) {
            return to_bytes_list(call_without_gil(
                [&] { return client.slice_checkpoints(to_keys(keys), format_named(format)); }));
        });
}

void bind_callbacks(py::module_& module) {
    // ~Registration waits for running calls, which need the GIL and never return during interpreter
    // shutdown.
    struct Unregister {
        void operator()(Registration* registration) const {
            if (Py_IsInitialized()) call_without_gil([=] { delete registration; });
        }
    };
    py::class_<Registration, std::unique_ptr<Registration, Unregister>>(module, "Registration")
        .def(py::init(
            [](const py::function& call) { return Registration(wrap_callable<Callback>(call)); }))
        .def_property_readonly("token", &Registration::token)
        .def("close", [](Registration& registration) {
            if (!Py_IsInitialized()) return;
            Registration moved(std::move(registration));
            call_without_gil([&] { const Registration ending(std::move(moved)); });
        });
    module.def("serve_slices", [](const std::string& token, const Tensors& tensors,
                                  uint64_t max_key, const py::object& select) {
        const auto selector = wrap_callable<Selector>(select);
        return call_without_gil([&] { return serve_slices(token, tensors, max_key, selector); });
    });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
    module.attr("version") = PINBELL_VERSION;
    bind_errors(module);
    bind_tensors(module);
    bind_checkpoints(module);
    bind_slices(module);
    bind_callbacks(module);
    bind_groups(module);
}
