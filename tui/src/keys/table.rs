//! Every command. Keys, the palette, help, the footer's hints and `docs/keys.md` all read this.

use crate::editor::{Edit, Motion};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Help,
    Palette,
    Chats,
    Models,
    Settings,
    Logs,
    NewChat,
    Back,
    Interrupt,
    Restart,
    Serve,
    Redraw,
    Suspend,
    Exit,

    Send,
    Newline,
    Select,
    ExternalEditor,
    Reasoning,
    Dictate,

    Retry,
    RetryWith,
    Continue,
    EditMessage,
    Copy,
    CopyCode,
    Fold,
    Speak,
    PreviousBranch,
    NextBranch,

    Rename,
    Export,
    Delete,
    Undelete,

    Choose,
    Up,
    Down,
    PageUp,
    PageDown,
    Top,
    Bottom,

    CancelDownload,
    SettingScope,
    ResetSetting,
    LogLevel,

    Complete,
    Edit(Edit),
}

/// Where a command's keys work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Everywhere,
    Chat,
    Message,
    Editing,
    Moving,
    Lists,
    Chats,
    Models,
    Settings,
    Log,
}

impl Scope {
    pub fn title(self) -> &'static str {
        match self {
            Self::Everywhere => "Everywhere",
            Self::Chat => "In the chat",
            Self::Message => "On the selected message, or else the last",
            Self::Editing => "Editing text",
            Self::Moving => "Moving",
            Self::Lists => "In lists",
            Self::Chats => "In the chat list, or typed for the open chat",
            Self::Models => "In the model list",
            Self::Settings => "In the settings",
            Self::Log => "In the log",
        }
    }

    /// Whether keys of both scopes can be live at once.
    pub fn overlaps(self, other: Self) -> bool {
        use Scope::*;
        let includes = |a, b| match a {
            Everywhere | Editing | Moving => true,
            Chat => b == Message,
            Lists => matches!(b, Chats | Models | Settings | Log),
            _ => false,
        };
        self == other || includes(self, other) || includes(other, self)
    }
}

#[derive(Debug)]
pub struct Command {
    pub name: &'static str,
    /// What other chat programs call it, with spaces between. These work after a slash too.
    pub aliases: &'static str,
    /// What may follow the slash command.
    pub argument: &'static str,
    pub scope: Scope,
    /// With spaces between them.
    pub keys: &'static str,
    pub action: Action,
    /// Its label among the hints.
    pub hint: &'static str,
    pub help: &'static str,
}

type Words = &'static str;

const fn row(scope: Scope, name: Words, keys: Words, action: Action, help: Words) -> Command {
    Command { name, aliases: "", argument: "", scope, keys, action, hint: name, help }
}

const fn edit(name: Words, keys: Words, edit: Edit, help: Words) -> Command {
    row(Scope::Editing, name, keys, Action::Edit(edit), help)
}

impl Command {
    const fn hinted(self, hint: Words) -> Self {
        Self { hint, ..self }
    }

    const fn or(self, aliases: Words) -> Self {
        Self { aliases, ..self }
    }

    const fn taking(self, argument: Words) -> Self {
        Self { argument, ..self }
    }
}

#[rustfmt::skip]
pub static COMMANDS: &[Command] = {
    use {Action as A, Edit::{Delete, Move}, Motion::*, Scope::*};
    &[
        row(Everywhere, "new", "ctrl-n", A::NewChat, "Start a new chat").or("clear"),
        row(Everywhere, "chats", "ctrl-f", A::Chats, "List and search saved chats").taking("[WORDS]").or("history resume search"),
        row(Everywhere, "model", "ctrl-o", A::Models, "Switch or download a model").taking("[NAME]").hinted("models").or("models"),
        row(Everywhere, "settings", "f2", A::Settings, "Change settings, or set NAME VALUE").taking("[NAME]").or("set config"),
        row(Everywhere, "logs", "f3", A::Logs, "Show the log, at a failed reply if any").taking("[WORDS]").hinted("log"),
        row(Everywhere, "help", "f1", A::Help, "Show every key and command").or("?"),
        row(Everywhere, "palette", "ctrl-p", A::Palette, "Search the commands").hinted("commands"),
        row(Everywhere, "stop", "esc", A::Back, "Go back, or stop speech or the reply").hinted("back"),
        row(Everywhere, "interrupt", "ctrl-c", A::Interrupt, "Stop, clear the draft, or twice to quit"),
        row(Everywhere, "restart", "f5", A::Restart, "Start the engine afresh"),
        row(Everywhere, "serve", "", A::Serve, "Share the model as an OpenAI API, or stop").taking("[PORT]"),
        row(Everywhere, "redraw", "ctrl-l", A::Redraw, "Draw the screen again"),
        row(Everywhere, "suspend", "ctrl-z", A::Suspend, "Return to the shell until fg"),
        row(Everywhere, "exit", "ctrl-d ctrl-q", A::Exit, "Quit; in text, ctrl+d deletes").hinted("quit").or("quit bye q"),

        row(Chat, "send", "enter", A::Send, "Send the draft"),
        row(Chat, "newline", "ctrl-j alt-enter shift-enter", A::Newline, "Add a line to the draft").hinted("new line"),
        row(Chat, "select", "tab", A::Select, "Select messages, or return to the draft"),
        row(Chat, "editor", "ctrl-g", A::ExternalEditor, "Write the draft in $VISUAL or $EDITOR"),
        row(Chat, "dictate", "f4 alt-v", A::Dictate, "Start or end speaking into the draft"),
        row(Chat, "reasoning", "alt-t", A::Reasoning, "Turn this model's reasoning off or on"),

        row(Message, "retry", "ctrl-r r", A::Retry, "Answer again, as a new branch"),
        row(Message, "retry-with", "alt-m m", A::RetryWith, "Answer again with another model").taking("[NAME]").hinted("other model"),
        row(Message, "continue", "alt-n n", A::Continue, "Continue a reply that was cut off"),
        row(Message, "edit", "alt-e e", A::EditMessage, "Edit and resend, as a new branch"),
        row(Message, "copy", "alt-c c y", A::Copy, "Copy the message as written"),
        row(Message, "code", "alt-k b", A::CopyCode, "Copy one of its code blocks").taking("[NUMBER]").hinted("copy code"),
        row(Message, "speak", "alt-s s", A::Speak, "Read it aloud, or stop").hinted("read aloud"),
        row(Message, "fold", "alt-o o space", A::Fold, "Open or close reasoning or a long message").hinted("open"),
        row(Message, "previous", "shift-left left h", A::PreviousBranch, "Show the previous branch").hinted("branch"),
        row(Message, "next", "shift-right right l", A::NextBranch, "Show the next branch").hinted("branch"),

        row(Chats, "rename", "ctrl-r", A::Rename, "Rename the chat").taking("[TITLE]"),
        row(Chats, "export", "ctrl-s", A::Export, "Write the chat to a .md or .json file").taking("[FILE]"),
        row(Chats, "delete", "ctrl-x", A::Delete, "Delete the chat"),
        row(Chats, "undelete", "ctrl-z", A::Undelete, "Bring back the chat deleted last").hinted("undo"),

        row(Moving, "up", "up k", A::Up, "Up a row, or the message sent before").hinted("move"),
        row(Moving, "down", "down j", A::Down, "Down a row, or the message sent after").hinted("move"),
        row(Moving, "page-up", "pageup", A::PageUp, "Scroll up a screen").hinted("scroll"),
        row(Moving, "page-down", "pagedown", A::PageDown, "Scroll down a screen").hinted("scroll"),
        row(Moving, "top", "ctrl-home home g", A::Top, "Go to the start"),
        row(Moving, "bottom", "ctrl-end end shift-g", A::Bottom, "Go to the end, and follow it").hinted("latest"),

        row(Lists, "choose", "enter", A::Choose, "Open, use or change the chosen row"),
        row(Models, "cancel-download", "ctrl-x", A::CancelDownload, "Stop the download; it can resume later").hinted("stop download"),
        row(Settings, "scope", "tab", A::SettingScope, "Edit for all models, or for this one"),
        row(Settings, "reset", "ctrl-x", A::ResetSetting, "Remove the value from the config"),
        row(Log, "level", "tab", A::LogLevel, "Show fewer or more levels"),

        row(Editing, "complete", "tab", A::Complete, "Complete a /command or @path; open a paste"),
        edit("left", "left ctrl-b", Move(Left), "Back a character"),
        edit("right", "right", Move(Right), "Forward a character"),
        edit("word-left", "alt-b ctrl-left alt-left", Move(WordLeft), "Back a word"),
        edit("word-right", "alt-f ctrl-right alt-right", Move(WordRight), "Forward a word"),
        edit("line-start", "ctrl-a home", Move(LineStart), "To the start of the line"),
        edit("line-end", "ctrl-e end", Move(LineEnd), "To the end of the line"),
        edit("delete-left", "backspace ctrl-h shift-backspace", Delete(Left), "Delete the character before"),
        edit("delete-right", "delete ctrl-d", Delete(Right), "Delete the character after"),
        edit("cut-word-left", "alt-backspace ctrl-backspace", Delete(WordLeft), "Cut the word before"),
        edit("cut-to-space", "ctrl-w", Delete(FieldLeft), "Cut back to a space"),
        edit("cut-word-right", "alt-d ctrl-delete", Delete(WordRight), "Cut the word after"),
        edit("cut-line-start", "ctrl-u", Delete(LineStart), "Cut to the start of the line"),
        edit("cut-line-end", "ctrl-k", Delete(LineEnd), "Cut to the end of the line"),
        edit("yank", "ctrl-y", Edit::Yank, "Put back what was cut"),
        edit("transpose", "ctrl-t", Edit::Transpose, "Swap two characters"),
        edit("undo", "ctrl-_ alt-z", Edit::Undo, "Undo"),
        edit("redo", "alt-y", Edit::Redo, "Redo"),
    ]
};
