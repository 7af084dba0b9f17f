# Like the original, it ignores a failure of git apply, and fails when it is run twice.
git apply hipify_patch.patch
set -C
echo applied >patched
