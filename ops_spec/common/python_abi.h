// SPDX-License-Identifier: Apache-2.0
// What python_entry.cpp needs of the process's Python: a few functions of CPython's stable ABI, and
// two of PyTorch's bindings. They are looked up at run time, so the build needs no Python headers,
// and one build serves every version of Python.
#pragma once

#include <ATen/core/TensorBase.h>
#include <dlfcn.h>

#include <exception>

namespace flbench::spec {

struct PythonAbi {
  struct Object;
  using Function = Object* (*)(Object* self, Object* const* arguments, ssize_t count);

  /// PyMethodDef, with METH_FASTCALL.
  struct Method {
    const char* name;
    Function function;
    int flags = 0x80;
    const char* doc = nullptr;
  };

  /// Converts to a pointer of any type.
  struct Symbol {
    template <class T>
    operator T*() const {  // NOLINT(google-explicit-constructor)
      return reinterpret_cast<T*>(address);
    }
    void* address;
  };

  static Symbol of_python(const char* name) { return {dlsym(RTLD_DEFAULT, name)}; }
  static Symbol of_torch(const char* name) {
    return {dlsym(dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD), name)};
  }

  Object* none = of_python("_Py_NoneStruct");
  Object* yes = of_python("_Py_TrueStruct");
  Object* bool_type = of_python("PyBool_Type");
  Object* int_type = of_python("PyLong_Type");
  Object* float_type = of_python("PyFloat_Type");
  Object* str_type = of_python("PyUnicode_Type");
  Object** user_warning = of_python("PyExc_UserWarning");

  void (*incref)(Object*) = of_python("Py_IncRef");
  void (*decref)(Object*) = of_python("Py_DecRef");
  Object* (*type_of)(Object*) = of_python("PyObject_Type");
  Object* (*attribute)(Object*, Object* name) = of_python("PyObject_GetAttr");
  Object* (*new_name)(const char*) = of_python("PyUnicode_InternFromString");
  const char* (*as_text)(Object*, ssize_t* size) = of_python("PyUnicode_AsUTF8AndSize");
  int64_t (*as_int)(Object*, int* overflow) = of_python("PyLong_AsLongLongAndOverflow");
  void* (*as_pointer)(Object*) = of_python("PyLong_AsVoidPtr");
  double (*as_float)(Object*) = of_python("PyFloat_AsDouble");
  ssize_t (*tuple_size)(Object*) = of_python("PyTuple_Size");
  Object* (*tuple_item)(Object*, ssize_t) = of_python("PyTuple_GetItem");
  Object* (*new_tuple)(ssize_t) = of_python("PyTuple_New");
  int (*set_tuple_item)(Object*, ssize_t, Object*) = of_python("PyTuple_SetItem");
  Object* (*new_function)(Method*, Object*, Object*) = of_python("PyCFunction_NewEx");
  int (*warn)(Object* category, const char*, ssize_t level) = of_python("PyErr_WarnEx");
  void (*clear_error)() = of_python("PyErr_Clear");
  void* (*release_gil)() = of_python("PyEval_SaveThread");
  void (*acquire_gil)(void*) = of_python("PyEval_RestoreThread");

  Object* (*wrap_tensor)(const at::TensorBase&) =
      of_torch("_Z16THPVariable_WrapRKN2at10TensorBaseE");
  void (*raise)(const std::exception_ptr&) =
      of_torch("_ZN5torch29translate_exception_to_pythonERKNSt15__exception_ptr13exception_ptrE");
};

}  // namespace flbench::spec
