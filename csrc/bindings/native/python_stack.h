// Reads this thread's Python stack without the interpreter lock, which would cost as much as a
// small kernel. Only the thread itself changes its frames, and they keep their code alive.
//
// This rests on CPython's private headers, and needs a look with each new release.
#pragma once

#include <Python.h>
#include <frameobject.h>

#define Py_BUILD_CORE
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#elif PY_VERSION_HEX >= 0x030B0000
#include <internal/pycore_frame.h>
#endif
#undef Py_BUILD_CORE

namespace foothill::bindings {

// Calls visit(code, offset) for each frame from the innermost, until it returns true. The offset is
// for PyCode_Addr2Line.
template <class Visit>
void visit_python_stack(const PyThreadState& thread, const Visit& visit) {
#if PY_VERSION_HEX < 0x030B0000
  for (const PyFrameObject* frame = thread.frame; frame != nullptr; frame = frame->f_back) {
    if (visit(frame->f_code, 2 * frame->f_lasti)) return;
  }
#else
#if PY_VERSION_HEX < 0x030D0000
  const auto* frame = thread.cframe->current_frame;
#else
  const auto* frame = thread.current_frame;
#endif
  for (; frame != nullptr; frame = frame->previous) {
#if PY_VERSION_HEX < 0x030D0000
    PyCodeObject* code = frame->f_code;
    const void* instruction = frame->prev_instr;
#else
#if PY_VERSION_HEX < 0x030E0000
    PyObject* executable = frame->f_executable;
#else
    auto* executable = reinterpret_cast<PyObject*>(frame->f_executable.bits & ~uintptr_t{3});
#endif
    if (executable == nullptr || !PyCode_Check(executable)) continue;
    auto* code = reinterpret_cast<PyCodeObject*>(executable);
    const void* instruction = frame->instr_ptr;
#endif
    const auto offset = static_cast<const char*>(instruction) - code->co_code_adaptive;
    if (visit(code, static_cast<int>(offset))) return;
  }
#endif
}

}  // namespace foothill::bindings
