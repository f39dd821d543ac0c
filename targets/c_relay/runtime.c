/* The parts of the C library that would need an operating system. A relay may define its own. */
#define WEAK __attribute__((weak))

WEAK int *__errno_location(void)
{
    static int error_number;
    return &error_number;
}

WEAK _Noreturn void abort(void)
{
    __builtin_trap();
}

WEAK _Noreturn void exit(int status)
{
    __builtin_trap();
}

WEAK _Noreturn void __assert_fail(const char *expression, const char *file, int line, const char *function)
{
    __builtin_trap();
}
