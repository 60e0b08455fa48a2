from foothill._gaps import optimize
