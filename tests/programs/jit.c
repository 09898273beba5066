// Spins for ever in x86-64 code that it has written itself, and names in a perf map.

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(void) {
    static const unsigned char jump_to_itself[] = {0xeb, 0xfe};
    int rights = PROT_READ | PROT_WRITE | PROT_EXEC;
    void *code = mmap(NULL, 4096, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[64];
    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    if (code == MAP_FAILED || !map)
        return 1;
    memcpy(code, jump_to_itself, sizeof(jump_to_itself));
    fprintf(map, "%lx 2 JS:*spin; \033[2J app.js:1\n", (unsigned long)code);
    fclose(map);
    ((void (*)(void))code)();
}
