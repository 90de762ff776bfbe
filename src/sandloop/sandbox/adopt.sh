#!/bin/bash
# apt runs this before dpkg, with the packages to install on standard input.
# To upgrade a package, dpkg links and renames its files. It cannot while they belong to the host's root,
# who has no id in the sandbox, so they are first replaced with copies.

while read -r archive; do
    package=$(dpkg-deb --field "$archive" Package)
    dpkg-query --listfiles "$package" 2>/dev/null
done | while IFS= read -r file; do
    if [[ -L $file ]]; then
        [[ $file == /*/* && $(stat -c %u -- "$file") != 0 ]] || continue
    else
        [[ -f $file && ! -O $file ]] || continue
    fi
    cp -P --preserve=mode,timestamps -- "$file" "$file.adopted" && mv -fT -- "$file.adopted" "$file"
done
exit 0
