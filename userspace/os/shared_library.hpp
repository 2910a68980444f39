// A library that is loaded with dlopen() and never unloaded.
#pragma once

namespace pinbell::os {

/// Throws EOPNOTSUPP if the library or a function is missing. `feature_name` is for the message.
class SharedLibrary {
public:
    SharedLibrary(const char* name, const char* feature_name);

    template <class Function>
    Function* find_function(const char* name) const {
        return reinterpret_cast<Function*>(find_symbol(name));
    }

    template <class Function>
    void load_function(Function*& function, const char* name) const {
        function = find_function<Function>(name);
    }

private:
    void* find_symbol(const char* name) const;

    void* handle_;
};

}  // namespace pinbell::os
