// Files that a person picks, to send with a message.

import { useRef } from "preact/hooks";
import { Button } from "./controls";
import { bytes } from "./format";
import { Icon } from "./icons";
import { Text } from "./text";
import { spellOut } from "./unseen";

interface PickerProps {
  files: File[];
  onChange(files: File[]): void;
}

/** Adds files to those picked. One of the same name gives way, as a workspace could keep only one of them. */
export function withFiles(files: File[], more: FileList | null | undefined): File[] {
  return [...new Map([...files, ...Array.from(more ?? [])].map((file) => [file.name, file])).values()];
}

export function FilePicker({ files, onChange }: PickerProps) {
  const input = useRef<HTMLInputElement>(null);
  return (
    <>
      <Button kind="quiet" icon="attach" label="Attach files" onClick={() => input.current?.click()} />
      <input
        ref={input}
        type="file"
        multiple
        hidden
        onChange={({ currentTarget }) => {
          onChange(withFiles(files, currentTarget.files));
          currentTarget.value = "";
        }}
      />
    </>
  );
}

export function PickedFiles({ files, onChange }: PickerProps) {
  if (files.length === 0) return null;
  return (
    <ul class="chips" aria-label="Files to send">
      {files.map((file) => (
        <li class="chip" key={file.name}>
          <span class="file-name">
            <Icon name="file" />
            <Text>{file.name}</Text>
          </span>
          <span class="muted">{bytes(file.size)}</span>
          <Button
            kind="quiet"
            icon="close"
            label={`Leave out ${spellOut(file.name)}`}
            onClick={() => onChange(files.filter((other) => other !== file))}
          />
        </li>
      ))}
    </ul>
  );
}
